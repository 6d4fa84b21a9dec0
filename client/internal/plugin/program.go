package plugin

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/epp"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/manifest"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/store"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// nodeHost loads a plugin of the kind node, and speaks EPP/1 for it.
//
//go:embed host.mjs
var nodeHost string

// plainVariables are what any program needs, and tell it nothing of the user's accounts.
var plainVariables = []string{"PATH", "HOME", "USERPROFILE", "TMPDIR", "TEMP", "LANG", "SYSTEMROOT", "COMSPEC", "PATHEXT"}

// program is a plugin that runs as a process.
type program struct {
	declared
	client *epp.Client
	// options are the fields that are no secret, which each create is told again.
	options map[string]json.RawMessage
	// tokenSeed makes the tokens of sandboxes that have no envd, and so no token of their own.
	tokenSeed string
	// keyed is held by a create with a retry key, for which the protocol has no place.
	keyed    sync.Mutex
	commands commandTable
}

func openProgram(installed *store.Plugin, g given) (*program, error) {
	m := installed.Manifest
	p := &program{declared: declared{m}, options: map[string]json.RawMessage{}, tokenSeed: rand.Text()}
	for name, value := range g.fields {
		if !m.Config.Fields[name].Secret {
			p.options[name] = value
		}
	}
	type host struct {
		Name    string `json:"name"`
		Version string `json:"version"`
	}
	initialize, err := json.Marshal(struct {
		Protocol string                     `json:"protocol"`
		Host     host                       `json:"host"`
		ID       string                     `json:"provider_id"`
		Config   map[string]json.RawMessage `json:"config"`
		Core     map[string]string          `json:"core"`
		Features []manifest.Feature         `json:"features"`
		Locale   string                     `json:"locale"`
		DataDir  string                     `json:"data_dir"`
	}{epp.Protocol, host{"abx", manifest.HostVersion}, m.Provider.ID, g.fields, g.shared, m.Features.Supported, "en", installed.DataDir})
	p.client = epp.New(epp.Config{
		ID: m.Provider.ID, Command: func() (*exec.Cmd, error) { return commandOf(installed) }, Initialize: initialize, Secrets: g.secrets,
		StartupTimeout: time.Duration(m.Runtime.StartupTimeoutMS) * time.Millisecond, CallTimeout: time.Duration(m.Runtime.CallTimeoutMS) * time.Millisecond,
	})
	return p, err
}

func commandOf(installed *store.Plugin) (*exec.Cmd, error) {
	if err := cmp.Or(installed.Verify(), os.MkdirAll(installed.DataDir, 0o700)); err != nil {
		return nil, contract.AsError(err)
	}
	m := installed.Manifest
	words := slices.Clone(m.Runtime.Command)
	if m.Runtime.Kind == manifest.Node {
		// Without a word before it, the module would take itself for the program that was run.
		words = []string{"node", "--input-type=module", "--eval", nodeHost, "abx-node-host", filepath.Join(installed.Dir, m.Runtime.Entry)}
	} else if strings.HasPrefix(words[0], "./") {
		words[0] = filepath.Join(installed.Dir, words[0])
	}
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir = installed.Dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(plainVariables, strings.ToUpper(name)) && !strings.HasPrefix(name, "LC_") && !slices.Contains(m.Security.EnvPassthrough, name)
	})
	// Python's caches would count as changed files.
	cmd.Env = append(cmd.Env, "ABX_PROVIDER_DATA_DIR="+installed.DataDir, "PYTHONDONTWRITEBYTECODE=1")
	return cmd, nil
}

// about is the parameters of a call on a sandbox, and the start of those of any call in one.
type about struct {
	SandboxID string `json:"sandbox_id"`
}

// Features has the GPU, which the protocol passes to every plugin. One that has none refuses the create.
func (p *program) Features() []provider.Feature {
	return append(p.declared.Features(), provider.FeatureGPU)
}

// IsID keeps a plugin's ids exactly as it gives them.
func (p *program) IsID(text string) bool { return new(e2bapi.Plane).IsID(text) }

func (p *program) Create(ctx context.Context, spec provider.Spec) (*provider.Handle, error) {
	metadata := e2bapi.Visible(spec.Metadata)
	switch err := spec.Check(p); {
	case err != nil:
		return nil, err
	case spec.User+spec.Workdir != "":
		return nil, contract.ErrFeatureNotSupported.Errorf("%s takes a sandbox's user and work directory from its template", p.Name()).
			Suggest("Set them in the template, or on each command.")
	case len(metadata) != len(spec.Metadata):
		return nil, contract.ErrInvalidArgument.Errorf("metadata keys that begin with %q are reserved", e2bapi.ReservedPrefix)
	}
	if spec.RetryKey != "" {
		p.keyed.Lock()
		defer p.keyed.Unlock()
		metadata[e2bapi.RetryKeyMetadata] = spec.RetryKey
		for r, err := range p.records(ctx) {
			if err != nil {
				return nil, err
			}
			if _, isLive := r.info(); isLive && r.Metadata[e2bapi.RetryKeyMetadata] == spec.RetryKey {
				return p.Connect(ctx, r.ID)
			}
		}
	}
	envs := spec.Env
	if envs == nil {
		envs = map[string]string{}
	}
	var made record
	err := p.client.Call(ctx, epp.Request{Method: "sandbox.create", Result: &made, Params: struct {
		Template string                     `json:"template"`
		Timeout  *int64                     `json:"timeout"`
		Metadata map[string]string          `json:"metadata"`
		Envs     map[string]string          `json:"envs"`
		Options  map[string]json.RawMessage `json:"options"`
		GPU      string                     `json:"gpu,omitempty"`
	}{cmp.Or(spec.Template, "base"), e2bapi.Seconds(cmp.Or(spec.Lifetime, provider.DefaultLifetime)), metadata, envs, p.options, spec.GPU}})
	if err != nil {
		return nil, err
	}
	return p.handle(made)
}

// Connect uses sandbox.get, since sandbox.connect may resume a paused sandbox.
func (p *program) Connect(ctx context.Context, id string) (*provider.Handle, error) {
	var found record
	if err := p.client.Call(ctx, epp.Request{Method: "sandbox.get", Params: about{id}, Result: &found, Repeatable: true}); err != nil {
		return nil, err
	}
	return p.handle(found)
}

func (p *program) records(ctx context.Context) iter.Seq2[record, error] {
	return e2bapi.Pages(func(cursor string) ([]record, string, error) {
		var page struct {
			Sandboxes []record
			Next      string
		}
		err := p.client.Call(ctx, epp.Request{Method: "sandbox.list", Result: &page, Repeatable: true, Params: struct {
			Limit  int    `json:"limit"`
			Cursor string `json:"cursor,omitempty"`
		}{e2bapi.PageSize, cursor}})
		return page.Sandboxes, page.Next, err
	})
}

func (p *program) List(ctx context.Context) iter.Seq2[provider.Info, error] {
	return func(yield func(provider.Info, error) bool) {
		for r, err := range p.records(ctx) {
			if info, isLive := r.info(); (isLive || err != nil) && !yield(info, err) {
				return
			}
		}
	}
}

func (p *program) SetLifetime(ctx context.Context, id string, lifetime time.Duration) error {
	if err := p.need(manifest.Timeout); err != nil {
		return err
	}
	return p.client.Call(ctx, epp.Request{Method: "sandbox.set_timeout", Params: struct {
		about
		Timeout *int64 `json:"timeout"`
	}{about{id}, e2bapi.Seconds(lifetime)}})
}

// Kill looks first, since the protocol lets a plugin answer that it has killed an unknown sandbox.
func (p *program) Kill(ctx context.Context, id string) error {
	if _, err := p.Connect(ctx, id); errors.Is(err, contract.ErrSandboxNotFound) {
		return err
	}
	return p.client.Call(ctx, epp.Request{Method: "sandbox.kill", Params: about{id}, Repeatable: true})
}

func (p *program) Pause(ctx context.Context, id string) error {
	return p.bringTo(ctx, id, provider.StatePaused, "sandbox.pause")
}

func (p *program) Resume(ctx context.Context, id string) error {
	return p.bringTo(ctx, id, provider.StateRunning, "sandbox.resume")
}

func (p *program) bringTo(ctx context.Context, id string, state provider.State, method string) error {
	if err := p.need(manifest.Pause); err != nil {
		return err
	}
	if now, err := p.Connect(ctx, id); err != nil || now.Info.State == state {
		return err
	}
	return p.client.Call(ctx, epp.Request{Method: method, Params: about{id}})
}

// RunCommand runs one of the operations that a plugin declares under [commands]. Its input and
// its output are JSON of the plugin's own form.
func RunCommand(ctx context.Context, opened provider.Provider, command string, input json.RawMessage) (output json.RawMessage, err error) {
	p, isProgram := opened.(*program)
	if !isProgram || !slices.ContainsFunc(p.manifest.Commands.Entries, func(c manifest.Command) bool { return c.ID == command }) {
		return nil, contract.ErrFeatureNotSupported.Errorf("the provider %s has no operation %q", opened.Name(), command).Suggest("See `abx provider info`.")
	}
	err = p.client.Call(ctx, epp.Request{Method: "provider.commands.run", Result: &output, Params: struct {
		Command string          `json:"command"`
		Input   json.RawMessage `json:"input"`
	}{command, input}})
	return output, err
}
