package agent

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
)

const (
	selfHosted, openAIHosted = "self_hosted", "openai_hosted"
	// defaultEnvironment is the id that a session shows if it is bound to none.
	defaultEnvironment = "env_agent_sandbox"

	// maxEnvironments is kept by forgetting the oldest, since no route deletes one.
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
	Env         sealed[variables]
}

type template struct {
	Template api.Template
	Env      sealed[variables]
}

func (e environment) show() *api.Environment { return &e.Environment }
func (t template) show() *api.Template       { return &t.Template }

func (t *tx) environments() table[environment] {
	return tableOf[environment](t, "environment", "environments")
}

func (t *tx) templates() table[template] {
	return tableOf[template](t, "environment template", "templates")
}

// templateFiles are kept apart, so that a list does not read them.
func (t *tx) templateFiles(id string) table[stagedFile] {
	return tableOf[stagedFile](t, "file", "of", id, "files")
}

func (c *Caller) checkVariables(param string, env variables) error {
	if len(env) > maxVariables {
		return invalid(param, "may have up to %d entries", maxVariables)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		upper := strings.ToUpper(name)
		if slices.Contains(strings.Fields(reservedNames), upper) || strings.HasSuffix(upper, "_PROXY") ||
			slices.ContainsFunc(strings.Fields(reservedPrefixes), func(prefix string) bool { return strings.HasPrefix(upper, prefix) }) {
			return invalid(param, "cannot set %s, which would change how the agent runs; set it on the sandbox", clip(name, 100))
		}
		if len(env[name]) > maxValue || len(name) > maxName {
			return invalid(param, "takes names of up to %d bytes, and values of up to %d", maxName, maxValue)
		}
	}
	return about(param, c.guards.Env(env))
}

// CreateEnvironment binds a directory, and writes files there.
func (c *Caller) CreateEnvironment(ctx context.Context, params *api.EnvironmentParams) (*api.Environment, error) {
	return write(c, func(t *tx) (*api.Environment, error) {
		id, err := t.once([]string{"environment receipts"}, params.IdempotencyKey, params, func() (string, error) { return c.makeEnvironment(ctx, t, params) })
		if err != nil {
			return nil, err
		}
		return show(t.environments(), id)
	})
}

func (c *Caller) makeEnvironment(ctx context.Context, t *tx, params *api.EnvironmentParams) (id string, err error) {
	spec := params.Environment
	made := api.Environment{
		ID: newID("env_"), Object: "agent.environment", CreatedAt: now(), Type: selfHosted, Status: "ready",
		Files: []api.FileInfo{}, Plugins: []struct{}{}, Skills: []struct{}{}, Label: stateLabel("local_workspace", "nothing_provisioned"),
	}
	switch spec.Type {
	case "", selfHosted:
	case openAIHosted: // It is the only type that OpenAI's SDKs can send.
		made.Label.Differences = append(made.Label.Differences, "hosted_request_converted")
	default:
		return "", invalid("environment.type", "must be %s", selfHosted)
	}
	var env variables
	var staged []stagedFile
	if spec.TemplateID != "" {
		from, err := t.templates().find(spec.TemplateID)
		if err == nil {
			env, err = from.Env.open(c.Engine, "the variables of "+spec.TemplateID)
		}
		if err != nil {
			return "", about("environment.environment_template_id", err)
		}
		for file := range t.templateFiles(spec.TemplateID).all {
			staged = append(staged, *file)
		}
	}
	if env == nil {
		env = variables{}
	}
	maps.Copy(env, spec.Env)
	var dirErr, vaultErr error
	made.WorkspaceDirectory, dirErr = c.workspace("environment.workspace_directory", spec.WorkspaceDirectory)
	made.VaultIDs, vaultErr = t.checkVaults(params.VaultIDs)
	staged, err = t.checkFiles("environment.files", spec.Files, staged)
	if err := cmp.Or(dirErr, vaultErr, err, c.checkVariables("environment.env", env)); err != nil {
		return "", err
	}
	for _, file := range staged {
		made.Files = append(made.Files, file.shown())
	}
	if t.environments().room(maxEnvironments) != nil {
		t.environments().delete(t.environments().first())
	}
	t.environments().put(made.ID, &environment{made, seal(c.Engine, env)})
	return made.ID, c.stage(ctx, "environment.files", made.WorkspaceDirectory, staged)
}

// Environments lists the environments.
func (c *Caller) Environments(params *api.EnvironmentListParams) (*api.List[api.Environment], error) {
	if !slices.Contains([]string{"", selfHosted, openAIHosted}, params.Type) {
		return nil, invalid("type", "must be %s or %s", selfHosted, openAIHosted)
	}
	return read(c, func(t *tx) (*api.List[api.Environment], error) {
		return list(t.environments(), &params.ListParams, func(*api.Environment) bool { return params.Type != openAIHosted })
	})
}

// Environment describes an environment.
func (c *Caller) Environment(id string) (*api.Environment, error) {
	return read(c, func(t *tx) (*api.Environment, error) { return show(t.environments(), id) })
}

// CreateTemplate saves variables and files.
func (c *Caller) CreateTemplate(params *api.TemplateParams) (*api.Template, error) {
	return write(c, func(t *tx) (*api.Template, error) {
		if err := t.templates().room(maxTemplates); err != nil {
			return nil, err
		}
		made := api.Template{
			ID: newID("envtmpl_"), Object: "agent.environment.template", CreatedAt: now(), Files: []api.FileInfo{},
			Packages: map[string][]string{"npm": {}, "python": {}, "system": {}}, Plugins: []struct{}{}, Skills: []struct{}{},
			CapabilityDirectories: []string{}, Label: stateLabel("not_hosted_template", "applies_env_and_files_only"),
		}
		made.Network.Access, made.Network.AllowedDomains = "enabled", []string{}
		return c.saveTemplate(t, &template{Template: made}, params)
	})
}

// UpdateTemplate changes a template, and none of the environments that came from it.
func (c *Caller) UpdateTemplate(id string, params *api.TemplateParams) (*api.Template, error) {
	return write(c, func(t *tx) (*api.Template, error) {
		stored, err := t.templates().find(id)
		if err != nil {
			return nil, err
		}
		return c.saveTemplate(t, stored, params)
	})
}

func (c *Caller) saveTemplate(t *tx, stored *template, params *api.TemplateParams) (*api.Template, error) {
	staged, err := t.checkFiles("files", params.Files, nil)
	if err := cmp.Or(err, checkLength("name", params.Name, maxName), c.checkVariables("env", params.Env)); err != nil {
		return nil, err
	}
	public := &stored.Template
	if err := t.templateRoom(public.ID, staged); err != nil {
		return nil, err
	}
	update(&public.Name, params.Name)
	if public.UpdatedAt = now(); params.Env != nil {
		stored.Env = seal(c.Engine, params.Env)
	}
	if params.Files != nil {
		t.drop(public.ID)
		public.Files = []api.FileInfo{}
	}
	for _, file := range staged {
		public.Files = append(public.Files, file.shown())
		t.templateFiles(public.ID).put(file.Info.ID, &file)
	}
	t.templates().put(public.ID, stored)
	return public, nil
}

// templateRoom refuses files for a template that do not fit beside those of the others.
func (t *tx) templateRoom(id string, staged []stagedFile) error {
	if len(staged) == 0 {
		return nil
	}
	var held, asked int64
	for other := range t.templates().all {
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
		return about("files", contract.ErrAgentsLimit.
			Errorf("a caller's templates may have %d bytes of files in all; the others have %d, and these are %d", maxTemplateBytes, held, asked).
			Suggest("Delete a template, or give the files to the environment instead."))
	}
	return nil
}

// Templates lists the templates.
func (c *Caller) Templates(params *api.ListParams) (*api.List[api.Template], error) {
	return read(c, func(t *tx) (*api.List[api.Template], error) { return list[api.Template](t.templates(), params, nil) })
}

// Template describes a template.
func (c *Caller) Template(id string) (*api.Template, error) {
	return read(c, func(t *tx) (*api.Template, error) { return show(t.templates(), id) })
}

// DeleteTemplate removes a template.
func (c *Caller) DeleteTemplate(id string) (*api.Deleted, error) {
	return write(c, func(t *tx) (*api.Deleted, error) { return remove(t.templates(), id, "agent.environment.template") })
}
