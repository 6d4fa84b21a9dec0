package serve

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/builder"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// source is what a name in a create stands for.
type source struct {
	stage store.Stage
	// resources are a built template's own.
	resources provider.Resources
	// template and buildID are set for one that a team has built.
	template *store.Template
	buildID  string
	// origin is "TEMPLATE-ID/BUILD-ID" of that build, and of the one that a snapshot descends from.
	origin string
	// installed is set for one of the operator's that has a file.
	installed *catalog.Entry
}

// chooseSource settles what a name stands for: one of the team's snapshots, or else a template.
func (s *Service) chooseSource(r *request, name string) (source, error) {
	template, unusable := s.findTemplate(r.Context(), r.team.ID, name)
	if unusable == nil && s.sharedBy(r.caller) {
		if shadowed, err := s.Store.MayNameSnapshot(r.Context(), r.team.ID, untagged(name)); !shadowed {
			return template, err
		}
	}
	switch _, snapshot, err := s.findSnapshot(r, name); {
	case err == nil:
		return s.sourceOfSnapshot(r.Context(), snapshot)
	case errors.Is(err, contract.ErrResourceNotFound), errors.Is(err, contract.ErrNotSupported):
		return template, unusable
	default:
		// Without the listing, a snapshot that has a template's name would give way to the template.
		return source{}, err
	}
}

// sourceOfSnapshot adds what a built template gave the snapshot's sandbox, and no provider saves.
func (s *Service) sourceOfSnapshot(ctx context.Context, snapshot ownSnapshot) (source, error) {
	from := source{stage: store.Stage{Snapshot: snapshot.SnapshotID}, origin: snapshot.origin}
	templateID, buildID, built := strings.Cut(snapshot.origin, "/")
	if !built {
		return from, nil
	}
	build, err := s.Store.FindBuild(ctx, templateID, buildID)
	if build != nil {
		from.stage.Env, from.stage.Policy, from.resources = build.Progress.Stage.Env, build.Progress.Stage.Policy, build.Progress.Resources
	}
	return from, err
}

func noTemplate(name string) error {
	return contract.ErrTemplateNotFound.Errorf("template %q was not found", name).
		Suggest("Name base, code-interpreter-v1, a template that your team has built or the operator has installed, or a snapshot.")
}

// findTemplate looks among the templates that a team has built, and then among the operator's.
func (s *Service) findTemplate(ctx context.Context, teamID, name string) (source, error) {
	if !isText(name) {
		return source{}, noTemplate(name)
	}
	bare, tag := splitTag(name)
	template, err := s.Store.FindTemplate(ctx, teamID, bare)
	if err != nil {
		return source{}, err
	}
	if template == nil {
		return s.findInstalled(untagged(name))
	}
	build, err := s.Store.FindBuild(ctx, template.ID, tag)
	if err != nil {
		return source{}, err
	}
	if build == nil || build.Status != store.BuildReady {
		// A first build that is unfinished, or has failed, does not take the operator's template away.
		if installed, err := s.findInstalled(untagged(name)); err == nil {
			return installed, nil
		}
		return source{}, contract.ErrTemplateNotFound.Errorf("template %q has no finished build with the tag %q", bare, tag).Suggest("Build it, or name another tag.")
	}
	return source{stage: build.Progress.Stage, resources: build.Progress.Resources, template: template, buildID: build.ID, origin: template.ID + "/" + build.ID}, nil
}

// splitTag reads "NAME" or "NAME:TAG", in any letter case.
func splitTag(reference string) (name, tag string) {
	name, tag, tagged := strings.Cut(strings.ToLower(strings.TrimSpace(reference)), ":")
	if !tagged {
		tag = store.DefaultTag
	}
	return name, tag
}

// findInstalled admits only the templates that the operator offers. The client would also
// take a path, and so read whichever file of this machine the caller names.
func (s *Service) findInstalled(name string) (source, error) {
	if name == catalog.BaseTemplate && s.DefaultTemplate != "" {
		return s.loadInstalled(name, s.DefaultTemplate)
	}
	if catalog.IsPath(strings.TrimSpace(name)) {
		return source{}, noTemplate(name)
	}
	return s.loadInstalled(name, name)
}

func (s *Service) loadInstalled(name, reference string) (source, error) {
	if slices.Contains(catalog.BuiltIn, reference) {
		return source{stage: store.Stage{Template: reference}}, nil
	}
	// The paths and the content of the operator's files go to the log alone.
	entry, err := catalog.Open(s.Settings).Resolve(reference)
	switch {
	case err != nil:
		s.Log.Error("a template does not load", "error", contract.AsError(err).Message)
		return source{}, contract.ErrTemplateParse.Errorf("template %q does not load", name).Suggest("The service's log has the cause.")
	case entry.Path == "":
		return source{}, noTemplate(name)
	case entry.NeedsBuild():
		return source{}, contract.ErrTemplateNotFound.Errorf("template %q has not been built", name).Suggest("The service's operator can run `abx template build`.")
	}
	content, err := json.Marshal(entry)
	return source{stage: store.Stage{Template: reference, Edition: proof("edition", string(content))}, installed: &entry}, err
}

// spec returns what a sandbox of this source is created with when the caller asks for nothing more.
func (s *Service) spec(from source) provider.Spec {
	spec := builder.Spec(from.stage, builder.Within(s.Resources, from.resources))
	spec.Env["E2B_SANDBOX"] = "true"
	return spec
}
