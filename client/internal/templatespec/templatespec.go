// Package templatespec carries a template's settings to a sandbox: into the label of the image
// that is built from it, and from that label or the template itself into a provider.Spec.
package templatespec

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"strings"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const (
	labelVersion   = 1
	defaultBaseTag = "v0.0.49"
)

type label struct {
	Version  int                `json:"version"`
	Template *template.Template `json:"template"`
}

// Label returns the value of control.TemplateLabel.
func Label(t *template.Template) (string, error) {
	encoded, err := json.Marshal(label{labelVersion, t})
	return string(encoded), err
}

// FromLabels returns the template in an image's labels, or nil if they have none.
func FromLabels(labels map[string]string) (*template.Template, error) {
	text := labels[control.TemplateLabel]
	if text == "" {
		return nil, nil
	}
	var stored label
	err := json.Unmarshal([]byte(text), &stored)
	if err != nil || stored.Version != labelVersion || stored.Template == nil {
		return nil, contract.ErrTemplateParse.Errorf("the image's label %s is not a template of version %d", control.TemplateLabel, labelVersion).
			Suggest("Build the template again with this release, or upgrade abx.")
	}
	return stored.Template, nil
}

// ApplyLabels fills in what a spec leaves open from an image's labels. The rest of a
// template is in the image's files and variables.
func ApplyLabels(spec *provider.Spec, labels map[string]string) error {
	if program := labels[control.ServerLabel]; program != "" {
		spec.Env = withDefaults(spec.Env, map[string]string{control.ProgramEnv: program})
	}
	t, err := FromLabels(labels)
	if t != nil {
		Apply(spec, t)
	}
	return err
}

// Apply fills in what a spec leaves open, apart from the image and the policy.
func Apply(spec *provider.Spec, t *template.Template) {
	spec.Env = withDefaults(spec.Env, Env(t))
	spec.User = cmp.Or(spec.User, t.User)
	spec.Accounts = spec.Accounts || t.Accounts
	spec.Workdir = cmp.Or(spec.Workdir, t.Workdir)
	spec.Resources.CPUs = cmp.Or(spec.Resources.CPUs, float64(t.CPUs))
	spec.Resources.MemoryMiB = cmp.Or(spec.Resources.MemoryMiB, int64(t.MemoryMiB))
}

// Env returns a template's variables, and those that carry its commands to the server.
func Env(t *template.Template) map[string]string {
	commands := map[string]string{control.StartEnv: t.StartCmd, control.ReadyEnv: t.ReadyCmd}
	maps.DeleteFunc(commands, func(_, line string) bool { return line == "" })
	return withDefaults(commands, t.Env)
}

// FillBase replaces <region> and <tag> in the name of a base image.
func FillBase(base string, settings provider.Settings) string {
	region := settings(contract.ConfigRegion)
	tag := cmp.Or(os.Getenv("ABX_BASE_IMAGE_TAG"), defaultBaseTag)
	return strings.NewReplacer("<region>", region, "<tag>", tag).Replace(base)
}

func withDefaults(env, defaults map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, defaults)
	maps.Copy(all, env)
	return all
}
