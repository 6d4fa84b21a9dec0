package serve

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/builder"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/templatespec"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// hostedBase is the image that E2B's SDKs name when a template names none.
	hostedBase  = "docker.io/e2bdev/base"
	defaultUser = "user"
	// ownImages begins the names under which an engine holds every team's snapshots.
	ownImages = "localhost/abx-snapshot"
)

var isTemplateName = regexp.MustCompile(`^[a-z0-9_-]{1,128}$`).MatchString

func (s *Service) requestBuild(r *request) error {
	var body struct {
		Name, Alias        string
		Tags               []string
		CPUCount, MemoryMB int32
	}
	if err := r.decode(&body); err != nil {
		return err
	}
	reference := cmp.Or(body.Name, body.Alias)
	name, tag := splitTag(reference)
	if name = strings.TrimPrefix(name, r.team.Name+"/"); !isTemplateName(name) {
		return contract.ErrInvalidArgument.Errorf("%q cannot be a template's name", name).Suggest("Use up to 128 letters, digits, hyphens and underscores.")
	}
	if body.CPUCount < 0 || body.MemoryMB < 0 {
		return contract.ErrInvalidArgument.Errorf("cpuCount or memoryMB is negative")
	}
	if strings.Contains(reference, ":") || len(body.Tags) == 0 {
		body.Tags = append(body.Tags, tag)
	}
	tags, err := cleanTags(body.Tags)
	if err != nil {
		return err
	}
	recipe := store.Recipe{Tags: tags, Resources: provider.Resources{CPUs: float64(body.CPUCount), MemoryMiB: int64(body.MemoryMB)}}
	template, buildID, err := s.Store.AddBuild(r.Context(), r.team.ID, name, recipe)
	if err != nil {
		return err
	}
	return r.reply(http.StatusAccepted, struct {
		templateInfo
		BuildID string   `json:"buildID"`
		Tags    []string `json:"tags"`
	}{describeTemplate(*template), buildID, tags})
}

// onBuild gives a handler the build in the path.
func (s *Service) onBuild(handle func(*request, store.Build) error) handler {
	return s.onTemplate(func(r *request, template store.Template) error {
		build, err := s.Store.FindBuild(r.Context(), template.ID, r.PathValue("build"))
		if build == nil {
			return cmp.Or(err, error(contract.ErrResourceNotFound.Errorf("the template has no build %q", r.PathValue("build"))))
		}
		return handle(r, *build)
	})
}

func (s *Service) startBuild(r *request, build store.Build) error {
	refusal := s.readRecipe(r, &build)
	if errors.As(refusal, new(store.Failure)) {
		return refusal
	} else if refusal != nil {
		// Left waiting, it would count among the team's unfinished builds.
		build.Progress = store.Progress{Failure: contract.AsError(refusal).Message}
	}
	if err := cmp.Or(refusal, s.Store.StartBuild(r.Context(), build)); err != nil {
		return err
	}
	s.builder.Wake()
	return r.reply(http.StatusAccepted, struct{}{})
}

func (s *Service) readRecipe(r *request, build *store.Build) (err error) {
	var body struct {
		FromImage, FromTemplate, StartCmd, ReadyCmd string
		FromImageRegistry                           map[string]json.RawMessage
		Force                                       bool
		Steps                                       []store.Step
	}
	if err := r.decode(&body); err != nil {
		return err
	}
	for i, step := range body.Steps {
		body.Steps[i].Type = strings.ToUpper(step.Type)
	}
	switch {
	case (body.FromImage == "") == (body.FromTemplate == ""):
		return contract.ErrInvalidArgument.Errorf("a build starts from one of fromImage and fromTemplate")
	case len(body.FromImageRegistry) > 0:
		return contract.ErrFeatureNotSupported.Errorf("abx serve takes no credentials for a registry").
			Suggest("Its operator can log in to the registry, and permit the image with --allow-image.")
	case body.FromImage != "":
		build.Progress.Stage, err = s.stageOfImage(body.FromImage)
	default:
		var from source
		from, err = s.findTemplate(r.Context(), r.team.ID, body.FromTemplate)
		build.Progress.Stage = stageOf(from)
	}
	if err = cmp.Or(err, builder.CheckSteps(body.Steps)); err != nil {
		return err
	}
	recipe := &build.Recipe
	recipe.From, recipe.Steps, recipe.Force = body.FromImage+body.FromTemplate, body.Steps, body.Force
	recipe.StartCmd, recipe.ReadyCmd = body.StartCmd, body.ReadyCmd
	return nil
}

// stageOfImage admits only the images that the operator permits. The provider pulls them with the
// operator's credentials, from the service's own network, and would also take a path.
func (s *Service) stageOfImage(image string) (store.Stage, error) {
	named, err := reference.ParseDockerRef(strings.TrimSpace(image))
	if err != nil {
		return store.Stage{}, contract.ErrInvalidArgument.Errorf("%q is not the name of an image: %w", image, err)
	}
	if named.Name() == hostedBase {
		from, err := s.findInstalled(catalog.BaseTemplate)
		return stageOf(from), err
	}
	if strings.HasPrefix(named.Name(), ownImages) {
		return store.Stage{}, contract.ErrInvalidArgument.Errorf("%s is where the sandboxes' snapshots are kept, and no build starts from it", named.Name())
	}
	permits := func(pattern string) bool {
		prefix, wild := strings.CutSuffix(pattern, "*")
		return pattern == named.Name() || wild && strings.HasPrefix(named.Name(), prefix)
	}
	if !slices.ContainsFunc(s.Images, permits) {
		return store.Stage{}, contract.ErrInvalidArgument.Errorf("this service does not build from %s: its operator can permit that with --allow-image", named.Name())
	}
	return stageOf(source{stage: store.Stage{Image: named.String()}}), nil
}

// ImagePattern returns the form that [Config].Images needs of an image's name, or of a prefix that ends in /*.
func ImagePattern(text string) (string, error) {
	if text = strings.TrimSpace(text); text == "*" {
		return text, nil
	}
	const standIn = "x/y" // two parts, so that a prefix such as "acme" is not taken for an official image
	prefix, wild := strings.CutSuffix(text, "/*")
	if wild {
		text = prefix + "/" + standIn
	}
	named, err := reference.ParseNormalizedNamed(text)
	if err != nil || !reference.IsNameOnly(named) {
		return "", errors.New("give an image's name without a tag, a prefix such as example.com/team/*, or *")
	} else if wild {
		return strings.TrimSuffix(named.Name(), standIn) + "*", nil
	}
	return named.Name(), nil
}

// stageOf spells out what the client would apply from an installed template, since a snapshot does not keep it.
func stageOf(from source) store.Stage {
	stage := from.stage
	if entry := from.installed; entry != nil {
		var spec provider.Spec
		templatespec.Apply(&spec, entry.Template)
		stage.Env, stage.User, stage.Workdir, stage.Accounts = spec.Env, spec.User, spec.Workdir, spec.Accounts
		if entry.Image == "" { // a built image has its policy in it
			stage.Policy = entry.Template.Policy
		}
	}
	stage.User, stage.Workdir = cmp.Or(stage.User, defaultUser), cmp.Or(stage.Workdir, builder.Home)
	return stage
}

func (s *Service) buildStatus(r *request, build store.Build) error {
	lines, err := s.readBuildLog(r, build)
	if err != nil {
		return err
	}
	type reason struct {
		Message string `json:"message"`
		Step    string `json:"step,omitempty"`
	}
	return r.reply(http.StatusOK, struct {
		TemplateID string            `json:"templateID"`
		BuildID    string            `json:"buildID"`
		Status     store.BuildStatus `json:"status"`
		Reason     reason            `json:"reason,omitzero"`
		Logs       []string          `json:"logs"`
		LogEntries []store.LogLine   `json:"logEntries"`
	}{
		build.TemplateID, build.ID, build.Status, reason{build.Progress.Failure, build.Progress.FailedStep},
		mapped(lines, func(line store.LogLine) string { return line.Message }), lines,
	})
}

func (s *Service) buildLogs(r *request, build store.Build) error {
	lines, err := s.readBuildLog(r, build)
	if err != nil {
		return err
	}
	return r.reply(http.StatusOK, map[string][]store.LogLine{"logs": lines})
}

func (s *Service) readBuildLog(r *request, build store.Build) ([]store.LogLine, error) {
	query, err := r.logQuery(e2bapi.PageSize)
	if err != nil {
		return nil, err
	}
	return s.Store.BuildLog(r.Context(), build.ID, query)
}
