package client

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/templatespec"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// applyTemplate turns a template that this machine knows into an image and settings.
// The spec's own settings win.
func (c *Client) applyTemplate(spec *Spec) error {
	if spec.Template == "" {
		return nil
	}
	entry, err := catalog.Open(c.settings).Resolve(spec.Template)
	if err != nil || entry.Path == "" {
		return err
	}
	p, err := c.provider(c.name)
	if err != nil {
		return err
	}
	t := entry.Template
	c.warnOf(t.Warnings)
	isCloud, isFile := !slices.Contains(p.Features(), provider.FeatureImage), catalog.IsPath(strings.TrimSpace(spec.Template))
	usesImageCache := c.name == "local" || c.name == "microvm"
	switch spec.Template = t.Name; {
	case isCloud && isFile && !entry.Pushed:
		return contract.ErrFeatureNotSupported.Errorf("the %s provider runs only templates that are registered with it, and not a file", c.name).
			Suggest("Run `abx template deploy --register`, and name the template.")
	case isCloud:
		return nil // it has its own copy, under this name
	case entry.NeedsBuild():
		return contract.ErrTemplateNotFound.Errorf("the template %s has not been built", t.Name).
			Suggest("Run `abx template build " + filepath.Dir(entry.Path) + "`.")
	case entry.Layout != "" && !entry.Pushed && (usesImageCache || c.name == "docker"):
		spec.Image = "oci:" + entry.Layout
	case entry.Pushed, entry.Image != "" && c.name == "docker":
		spec.Image = entry.Image
	case entry.Image != "" && usesImageCache:
		spec.Image = "docker-daemon:" + entry.Image
	case entry.Image != "":
		return contract.ErrTemplateNotFound.Errorf("the image of the template %s is only on this machine, where the %s provider cannot get it", t.Name, c.name).
			Suggest("Run `abx template deploy` with --registry.")
	case t.Base == "" || strings.Contains(t.Base, "<"): // the cloud's base stands for the provider's
		spec.Template = catalog.BaseTemplate
	default:
		spec.Image = t.Base
	}
	// A built image has its policy in it.
	if len(spec.Policy) == 0 && entry.Image == "" {
		spec.Policy = t.Policy
	} else if len(spec.Policy) == 0 {
		c.warnOf(catalog.PolicyWarnings(t))
	}
	templatespec.Apply(spec, t)
	return nil
}
