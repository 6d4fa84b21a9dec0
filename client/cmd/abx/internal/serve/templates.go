package serve

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/builder"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/contract"
)

// templateInfo is the part that E2B's Template and TemplateWithBuilds have in common.
type templateInfo struct {
	TemplateID    string     `json:"templateID"`
	Public        bool       `json:"public"`
	Aliases       []string   `json:"aliases"`
	Names         []string   `json:"names"`
	CreatedAt     time.Time  `json:"createdAt"`
	UpdatedAt     time.Time  `json:"updatedAt"`
	LastSpawnedAt *time.Time `json:"lastSpawnedAt"`
	SpawnCount    int64      `json:"spawnCount"`
}

func describeTemplate(t store.Template) templateInfo {
	return templateInfo{t.ID, t.Public, []string{t.Name}, []string{t.TeamName + "/" + t.Name}, t.CreatedAt, t.UpdatedAt, orNull(t.SpawnedAt), t.SpawnCount}
}

// buildSize is what a build's sandboxes have.
type buildSize struct {
	BuildID     string  `json:"buildID"`
	CPUCount    float64 `json:"cpuCount"`
	MemoryMB    int64   `json:"memoryMB"`
	DiskSizeMB  int64   `json:"diskSizeMB"`
	EnvdVersion string  `json:"envdVersion"`
}

func (s *Service) sizeOf(build store.Build) buildSize {
	resources := build.Progress.Resources
	if build.Progress.Done == 0 {
		resources = build.Recipe.Resources
	}
	resources = builder.Within(s.Resources, resources)
	return buildSize{build.ID, math.Ceil(resources.CPUs), resources.MemoryMiB, resources.DiskMiB, envdVersion}
}

// ownTemplate finds one of the caller's templates. Another team's does not exist here, even if it is public.
func (s *Service) ownTemplate(r *request, reference string) (store.Template, error) {
	if !isText(reference) {
		return store.Template{}, noTemplate(reference)
	}
	template, err := s.Store.FindTemplate(r.Context(), r.team.ID, strings.ToLower(strings.TrimSpace(reference)))
	if template == nil || template.TeamID != r.team.ID {
		return store.Template{}, cmp.Or(err, noTemplate(reference))
	}
	return *template, nil
}

// onTemplate gives a handler the template in the path.
func (s *Service) onTemplate(handle func(*request, store.Template) error) handler {
	return func(r *request) error {
		template, err := s.ownTemplate(r, r.PathValue("template"))
		if err != nil {
			return err
		}
		return handle(r, template)
	}
}

func (s *Service) listTemplates(r *request) error {
	templates, err := s.Store.Templates(r.Context(), r.team.ID)
	if err != nil {
		return err
	}
	type listed struct {
		templateInfo
		buildSize
		BuildCount  int               `json:"buildCount"`
		BuildStatus store.BuildStatus `json:"buildStatus"`
	}
	list := []listed{}
	for _, template := range templates {
		builds, err := s.Store.Builds(r.Context(), template.ID)
		if err != nil {
			return err
		}
		if len(builds) == 0 {
			continue // it is being deleted
		}
		shown := builds[max(slices.IndexFunc(builds, func(b store.Build) bool { return b.Status == store.BuildReady }), 0)]
		list = append(list, listed{describeTemplate(template), s.sizeOf(shown), len(builds), shown.Status})
	}
	return replyPage(r, list, func(t listed) string { return position(t.CreatedAt, t.TemplateID) })
}

func (s *Service) getTemplate(r *request, template store.Template) error {
	builds, err := s.Store.Builds(r.Context(), template.ID)
	if err != nil {
		return err
	}
	type listed struct {
		buildSize
		Status     store.BuildStatus `json:"status"`
		CreatedAt  time.Time         `json:"createdAt"`
		UpdatedAt  time.Time         `json:"updatedAt"`
		FinishedAt time.Time         `json:"finishedAt,omitzero"`
	}
	return r.reply(http.StatusOK, struct {
		templateInfo
		Builds []listed `json:"builds"`
	}{describeTemplate(template), mapped(builds, func(b store.Build) listed {
		return listed{s.sizeOf(b), b.Status, b.CreatedAt, cmp.Or(b.FinishedAt, b.CreatedAt), b.FinishedAt}
	})})
}

func (s *Service) publishTemplate(r *request, template store.Template) error {
	var body struct{ Public *bool }
	if err := r.decode(&body); err != nil {
		return err
	}
	if err := s.Store.SetPublic(r.Context(), template.ID, *cmp.Or(body.Public, &template.Public)); err != nil {
		return err
	}
	return r.reply(http.StatusOK, map[string][]string{"names": describeTemplate(template).Names})
}

// deleteTemplate also deletes snapshots, which on E2B are templates.
func (s *Service) deleteTemplate(r *request) error {
	noSnapshot := s.deleteSnapshot(r)
	if !errors.Is(noSnapshot, contract.ErrResourceNotFound) && !errors.Is(noSnapshot, contract.ErrNotSupported) {
		return noSnapshot
	}
	template, err := s.ownTemplate(r, r.PathValue("template"))
	if errors.Is(err, contract.ErrTemplateNotFound) {
		return contract.ErrResourceNotFound.Errorf("there is no template or snapshot %q", r.PathValue("template"))
	} else if err == nil {
		err = s.Store.DeleteTemplate(r.Context(), template)
	}
	if err != nil {
		return err
	}
	s.builder.Sweep()
	return r.reply(http.StatusNoContent, nil)
}

func (s *Service) findAlias(r *request) error {
	type found struct {
		TemplateID string `json:"templateID"`
		Public     bool   `json:"public"`
	}
	alias := r.PathValue("alias")
	// A bare name exists from its first build's start, as on E2B.
	if template, err := s.ownTemplate(r, alias); err == nil {
		return r.reply(http.StatusOK, found{template.ID, template.Public})
	}
	from, err := s.findTemplate(r.Context(), r.team.ID, alias)
	if err != nil {
		return err
	} else if from.template == nil {
		return r.reply(http.StatusOK, found{alias, true})
	}
	return r.reply(http.StatusOK, found{from.template.ID, from.template.Public})
}

var isTag = regexp.MustCompile(`^[a-z0-9_.-]{1,128}$`).MatchString

// cleanTags returns tags in lower case, each once.
func cleanTags(tags []string) ([]string, error) {
	tags = mapped(tags, func(tag string) string { return strings.ToLower(strings.TrimSpace(tag)) })
	for _, tag := range tags {
		if !isTag(tag) || uuid.Validate(tag) == nil {
			return nil, contract.ErrInvalidArgument.Errorf("%q cannot be a tag", tag).
				Suggest("Use up to 128 letters, digits, dots, hyphens and underscores, and not a UUID, which names a build.")
		}
	}
	if len(tags) == 0 {
		return nil, contract.ErrInvalidArgument.Errorf("the body names no tag")
	}
	slices.Sort(tags)
	return slices.Compact(tags), nil
}

func (s *Service) listTags(r *request, template store.Template) error {
	tags, err := s.Store.Tags(r.Context(), template.ID)
	if err != nil {
		return err
	}
	return r.reply(http.StatusOK, tags)
}

// taggedTemplate reads the body of a change of tags, in which the template is the target or the name.
func (s *Service) taggedTemplate(r *request) (template store.Template, targetTag string, tags []string, err error) {
	var body struct {
		Target, Name string
		Tags         []string
	}
	if err = r.decode(&body); err == nil {
		tags, err = cleanTags(body.Tags)
	}
	name, targetTag := splitTag(cmp.Or(body.Target, body.Name))
	if err == nil && !isTag(targetTag) {
		err = contract.ErrInvalidArgument.Errorf("%q cannot be a tag", targetTag)
	}
	if err == nil {
		template, err = s.ownTemplate(r, name)
	}
	return template, targetTag, tags, err
}

func (s *Service) assignTags(r *request) error {
	template, target, tags, err := s.taggedTemplate(r)
	if err != nil {
		return err
	}
	build, err := s.Store.FindBuild(r.Context(), template.ID, target)
	if build == nil || build.Status != store.BuildReady {
		return cmp.Or(err, error(contract.ErrTemplateNotFound.Errorf("template %q has no finished build with the tag %q", template.Name, target)))
	}
	if err := s.Store.AssignTags(r.Context(), *build, tags); err != nil {
		return err
	}
	return r.reply(http.StatusCreated, struct {
		BuildID string   `json:"buildID"`
		Tags    []string `json:"tags"`
	}{build.ID, tags})
}

func (s *Service) removeTags(r *request) error {
	template, _, tags, err := s.taggedTemplate(r)
	if err == nil && slices.Contains(tags, store.DefaultTag) {
		err = contract.ErrInvalidArgument.Errorf("the tag %q cannot be removed", store.DefaultTag).Suggest("Assign it to another build, or delete the template.")
	}
	if err == nil {
		err = s.Store.RemoveTags(r.Context(), template, tags)
	}
	if err != nil {
		return err
	}
	return r.reply(http.StatusNoContent, nil)
}
