package agent

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

const (
	openAIHosted = "openai_hosted"

	// maxEnvironments is enforced by dropping the oldest environment, since no route deletes one.
	maxEnvironments = 1000
	maxTemplates    = 100
	maxVariables    = 64
	maxValue        = 32 << 10
	// maxTemplateBytes is for the files of all an owner's templates.
	maxTemplateBytes = 256 << 20
)

// These variables would change how the agent itself runs, or where it sends its key.
const (
	reservedPrefixes = "LD_ DYLD_ CODEX_ QWEN_ OPENCODE_ ABX_ GIT_ XDG_ LC_ BASH_FUNC_ NPM_CONFIG_ OPENAI_ ANTHROPIC_ BUN_"
	reservedNames    = `PATH HOME USER LOGNAME SHELL IFS ENV BASH_ENV PS4 PROMPT_COMMAND TMPDIR TERM LANG LANGUAGE TZ NODE_OPTIONS NODE_PATH
		NODE_EXTRA_CA_CERTS PYTHONPATH PYTHONHOME PYTHONSTARTUP PYTHONUSERBASE RUBYOPT PERL5OPT SSL_CERT_FILE SSL_CERT_DIR
		REQUESTS_CA_BUNDLE CURL_CA_BUNDLE`
)

type variables = map[string]string

type environment struct {
	Environment api.Environment
	Env         store.Sealed[variables]
}

type template struct {
	Template api.Template
	Env      store.Sealed[variables]
}

func (e environment) Show() *api.Environment { return &e.Environment }

func (t template) Show() *api.Template { return &t.Template }

func environmentTable(t *store.Tx) store.Table[environment] {
	return store.TableOf[environment](t, "environment", "environments")
}

func templateTable(t *store.Tx) store.Table[template] {
	return store.TableOf[template](t, "environment template", "templates")
}

// templateFileTable are kept apart, so that a list does not read them.
func templateFileTable(t *store.Tx, id string) store.Table[stagedFile] {
	return store.TableOf[stagedFile](t, "file", "of", id, "files")
}

func (c *Caller) checkVariables(param string, env variables) error {
	if len(env) > maxVariables {
		return shape.Invalid(param, "may have up to %d entries", maxVariables)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		upper := strings.ToUpper(name)
		if slices.Contains(strings.Fields(reservedNames), upper) || strings.HasSuffix(upper, "_PROXY") ||
			slices.ContainsFunc(strings.Fields(reservedPrefixes), func(prefix string) bool { return strings.HasPrefix(upper, prefix) }) {
			return shape.Invalid(param, "cannot set %s, which would change how the agent runs; set it on the sandbox", shape.Clip(name, 100))
		}
		if len(env[name]) > maxValue || len(name) > shape.MaxName {
			return shape.Invalid(param, "takes names of up to %d bytes, and values of up to %d", shape.MaxName, maxValue)
		}
	}
	return shape.About(param, c.guards.Env(env))
}

// CreateEnvironment binds a directory, and writes files there.
func (c *Caller) CreateEnvironment(ctx context.Context, params *api.EnvironmentParams) (*api.Environment, error) {
	return write(c, func(t *store.Tx) (*api.Environment, error) {
		id, err := store.Once(t, []string{"environment receipts"}, params.IdempotencyKey, params, func() (string, error) {
			return c.makeEnvironment(ctx, t, params)
		})
		if err != nil {
			return nil, err
		}
		return store.Show(environmentTable(t), id)
	})
}

func (c *Caller) makeEnvironment(ctx context.Context, t *store.Tx, params *api.EnvironmentParams) (id string, err error) {
	spec := params.Environment
	made := api.Environment{
		ID: store.NewID("env_"), Object: "agent.environment", CreatedAt: shape.Now(), Type: shape.SelfHosted, Status: "ready",
		Files: []api.FileInfo{}, Plugins: []struct{}{}, Skills: []struct{}{}, Label: shape.StateLabel("local_workspace", "nothing_provisioned"),
	}
	switch spec.Type {
	case "", shape.SelfHosted:
	case openAIHosted: // It is the only type that OpenAI's SDKs can send.
		made.Label.Differences = append(made.Label.Differences, "hosted_request_converted")
	default:
		return "", shape.Invalid("environment.type", "must be %s", shape.SelfHosted)
	}
	var env variables
	var staged []stagedFile
	if spec.TemplateID != "" {
		from, err := templateTable(t).Find(spec.TemplateID)
		if err == nil {
			env, err = from.Env.Open(c.db, "the variables of "+spec.TemplateID)
		}
		if err != nil {
			return "", shape.About("environment.environment_template_id", err)
		}
		for file := range templateFileTable(t, spec.TemplateID).All {
			staged = append(staged, *file)
		}
	}
	if env == nil {
		env = variables{}
	}
	maps.Copy(env, spec.Env)
	var dirErr, vaultErr error
	made.WorkspaceDirectory, dirErr = c.workspace("environment.workspace_directory", spec.WorkspaceDirectory)
	made.VaultIDs, vaultErr = checkVaults(t, params.VaultIDs)
	staged, err = c.checkFiles(t, "environment.files", spec.Files, staged)
	if err := cmp.Or(dirErr, vaultErr, err, c.checkVariables("environment.env", env)); err != nil {
		return "", err
	}
	for _, file := range staged {
		made.Files = append(made.Files, file.shown())
	}
	if environmentTable(t).CheckRoom(maxEnvironments) != nil {
		environmentTable(t).Delete(environmentTable(t).First())
	}
	environmentTable(t).Put(made.ID, &environment{made, store.Seal(c.db, env)})
	return made.ID, c.stage(ctx, "environment.files", made.WorkspaceDirectory, staged)
}

// Environments lists the environments.
func (c *Caller) Environments(params *api.EnvironmentListParams) (*api.List[api.Environment], error) {
	if !slices.Contains([]string{"", shape.SelfHosted, openAIHosted}, params.Type) {
		return nil, shape.Invalid("type", "must be %s or %s", shape.SelfHosted, openAIHosted)
	}
	return read(c, func(t *store.Tx) (*api.List[api.Environment], error) {
		return store.List(environmentTable(t), &params.ListParams, func(*api.Environment) bool { return params.Type != openAIHosted })
	})
}

// Environment describes an environment.
func (c *Caller) Environment(id string) (*api.Environment, error) {
	return read(c, func(t *store.Tx) (*api.Environment, error) { return store.Show(environmentTable(t), id) })
}

// CreateTemplate saves variables and files.
func (c *Caller) CreateTemplate(params *api.TemplateParams) (*api.Template, error) {
	return write(c, func(t *store.Tx) (*api.Template, error) {
		if err := templateTable(t).CheckRoom(maxTemplates); err != nil {
			return nil, err
		}
		made := api.Template{
			ID: store.NewID("envtmpl_"), Object: "agent.environment.template", CreatedAt: shape.Now(), Files: []api.FileInfo{},
			Packages: map[string][]string{"npm": {}, "python": {}, "system": {}}, Plugins: []struct{}{}, Skills: []struct{}{},
			CapabilityDirectories: []string{}, Label: shape.StateLabel("not_hosted_template", "applies_env_and_files_only"),
		}
		made.Network.Access = "enabled"
		made.Network.AllowedDomains = []string{}
		return c.saveTemplate(t, &template{Template: made}, params)
	})
}

// UpdateTemplate changes a template, and none of the environments that came from it.
func (c *Caller) UpdateTemplate(id string, params *api.TemplateParams) (*api.Template, error) {
	return write(c, func(t *store.Tx) (*api.Template, error) {
		stored, err := templateTable(t).Find(id)
		if err != nil {
			return nil, err
		}
		return c.saveTemplate(t, stored, params)
	})
}

func (c *Caller) saveTemplate(t *store.Tx, stored *template, params *api.TemplateParams) (*api.Template, error) {
	staged, err := c.checkFiles(t, "files", params.Files, nil)
	if err := cmp.Or(err, shape.CheckLength("name", params.Name, shape.MaxName), c.checkVariables("env", params.Env)); err != nil {
		return nil, err
	}
	public := &stored.Template
	if err := templateRoom(t, public.ID, staged); err != nil {
		return nil, err
	}
	shape.Update(&public.Name, params.Name)
	public.UpdatedAt = shape.Now()
	if params.Env != nil {
		stored.Env = store.Seal(c.db, params.Env)
	}
	if params.Files != nil {
		t.Drop(public.ID)
		public.Files = []api.FileInfo{}
	}
	for _, file := range staged {
		public.Files = append(public.Files, file.shown())
		templateFileTable(t, public.ID).Put(file.Info.ID, &file)
	}
	templateTable(t).Put(public.ID, stored)
	return public, nil
}

// templateRoom refuses files for a template that do not fit beside those of the others.
func templateRoom(t *store.Tx, id string, staged []stagedFile) error {
	if len(staged) == 0 {
		return nil
	}
	var held, asked int64
	for other := range templateTable(t).All {
		if other.Template.ID == id {
			continue
		}
		for _, file := range other.Template.Files {
			held += file.SizeBytes
		}
	}
	for _, file := range staged {
		asked += file.Info.SizeBytes
	}
	if held+asked > maxTemplateBytes {
		return shape.About("files", contract.ErrAgentsLimit.
			Errorf("a caller's templates may have %d bytes of files in all; the others have %d, and these are %d", maxTemplateBytes, held, asked).
			Suggest("Delete a template, or give the files to the environment instead."))
	}
	return nil
}

// Templates lists the templates.
func (c *Caller) Templates(params *api.ListParams) (*api.List[api.Template], error) {
	return read(c, func(t *store.Tx) (*api.List[api.Template], error) {
		return store.List[api.Template](templateTable(t), params, nil)
	})
}

// Template describes a template.
func (c *Caller) Template(id string) (*api.Template, error) {
	return read(c, func(t *store.Tx) (*api.Template, error) { return store.Show(templateTable(t), id) })
}

// DeleteTemplate removes a template.
func (c *Caller) DeleteTemplate(id string) (*api.Deleted, error) {
	return write(c, func(t *store.Tx) (*api.Deleted, error) {
		return store.Remove(templateTable(t), id, "agent.environment.template")
	})
}
