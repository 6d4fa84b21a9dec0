package client

import (
	"cmp"
	"strings"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

const maxMetadataBytes = 32 << 10

// complete checks a spec and fills in its defaults, so that every provider
// refuses the same mistakes before it has made anything.
func (c *Client) complete(spec Spec) (Spec, error) {
	invalid := contract.ErrInvalidArgument.Errorf
	sources := 0
	for _, source := range []string{spec.Template, spec.Image, spec.Snapshot} {
		if source != "" {
			sources++
		}
	}
	metadataBytes := 0
	for key, value := range spec.Metadata {
		metadataBytes += len(key) + len(value)
	}
	switch r := spec.Resources; {
	case sources > 1:
		return spec, invalid("a sandbox starts from one of a template, an image and a snapshot, not from several")
	case spec.Lifetime < 0:
		return spec, invalid("the lifetime %v is negative", spec.Lifetime)
	case spec.Lifecycle.KeepPaused < 0 || spec.Lifecycle.KeepPaused > provider.Forever:
		return spec, invalid("a paused sandbox cannot be kept for %v", spec.Lifecycle.KeepPaused).Suggest("Leave it at zero to keep it for good.")
	case spec.Lifecycle.DropMemory && !spec.Lifecycle.PauseAtDeadline:
		return spec, invalid("only a sandbox that pauses at its deadline can drop its memory then").Suggest("Set Lifecycle.PauseAtDeadline too.")
	case spec.Lifecycle.KeepPaused != 0 && !spec.Lifecycle.PauseAtDeadline:
		return spec, invalid("only a sandbox that pauses at its deadline is kept beyond it").Suggest("Set PauseAtDeadline too, or give --pause-at-deadline.")
	case !(r.CPUs >= 0) || r.MemoryMiB < 0 || r.DiskMiB < 0 || r.Processes < 0:
		return spec, invalid("a resource limit is negative")
	case metadataBytes > maxMetadataBytes:
		return spec, invalid("the metadata has %d bytes, and the limit is %d", metadataBytes, maxMetadataBytes)
	}
	if c.configuration != nil {
		if err := c.configuration.CheckIsolation(); err != nil {
			return spec, err
		}
		c.warnOf(c.configuration.Warnings)
	}
	if sources == 0 {
		spec.Template = c.settings(contract.ConfigDefaultTemplate)
	}
	if err := c.applyTemplate(&spec); err != nil {
		return spec, err
	}
	for name, value := range spec.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return spec, contract.ErrEnvInvalid.Errorf("the variable %q is malformed", name)
		}
	}
	if len(spec.Policy) > 0 {
		document, err := policy.Parse(spec.Policy)
		if err != nil {
			return spec, err
		}
		c.warnOf(document.Warnings())
		if spec.Policy, err = document.MarshalJSON(); err != nil {
			return spec, err
		}
	}
	if spec.Snapshot != "" {
		p, bare, err := c.locate(spec.Snapshot)
		if err != nil {
			return spec, err
		}
		if p.Name() != c.name {
			return spec, contract.ErrProviderMismatch.Errorf("the snapshot %s does not belong to the provider %s", spec.Snapshot, c.name)
		}
		spec.Snapshot = bare
	}
	spec.Lifetime = cmp.Or(spec.Lifetime, provider.DefaultLifetime)
	return spec, nil
}

func (c *Client) warnOf(warnings []string) {
	for _, warning := range warnings {
		c.warn(warning)
	}
}
