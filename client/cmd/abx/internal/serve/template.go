package serve

import (
	"errors"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// chooseSource settles what the name in spec.Template stands for. A snapshot comes before a template.
func (s *Service) chooseSource(r *request, spec *provider.Spec) error {
	unusable := s.checkTemplate(spec.Template)
	if unusable == nil && s.sharedBy(r.caller) {
		if shadowed, err := s.Store.MayNameSnapshot(r.Context(), r.team.ID, untagged(spec.Template)); !shadowed {
			return err
		}
	}
	switch _, id, err := s.findSnapshot(r, spec.Template); {
	case err == nil:
		spec.Template, spec.Snapshot = "", id
		return nil
	case errors.Is(err, contract.ErrResourceNotFound), errors.Is(err, contract.ErrNotSupported):
		return unusable
	default:
		// Without the listing, a snapshot that has a template's name would give way to the template.
		return err
	}
}

// checkTemplate admits only the templates that the operator offers. The client would also
// take a path, and so read whichever file of this machine the caller names.
func (s *Service) checkTemplate(name string) error {
	if slices.Contains(catalog.BuiltIn, name) {
		return nil
	}
	missing := contract.ErrTemplateNotFound.Errorf("template %q was not found", name).
		Suggest("Name base, code-interpreter-v1, an installed template or a snapshot.")
	if catalog.IsPath(strings.TrimSpace(name)) {
		return missing
	}
	// The paths and the content of the operator's files go to the log alone.
	switch entry, err := catalog.Open(s.Settings).Resolve(name); {
	case err != nil:
		s.Log.Error("a template does not load", "error", contract.AsError(err).Message)
		return contract.ErrTemplateParse.Errorf("template %q does not load", name).Suggest("The service's log has the cause.")
	case entry.Path == "":
		return missing
	case entry.NeedsBuild():
		return contract.ErrTemplateNotFound.Errorf("template %q has not been built", name).Suggest("The service's operator can run `abx template build`.")
	}
	return nil
}
