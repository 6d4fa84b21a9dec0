package driver

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
)

const (
	protocolACP   = "acp"
	protocolCodex = "codex"
	qwenID        = "qwen-code"
)

// Runtime is an agent's program. Its exported fields are those of the configuration.
type Runtime struct {
	ID      string   `json:"-"`
	Name    string   `json:"name"`
	Aliases []string `json:"aliases"`
	// Protocol is acp or codex. It is empty for a program that is known but not served.
	Protocol string   `json:"protocol"`
	Command  []string `json:"command"`
	// Env names the variables that it inherits beside the usual ones. A last * matches any ending.
	Env []string `json:"env"`
	// ModelFlag is how it is told the model, if not through the protocol.
	ModelFlag string `json:"model_flag"`
	// CompactPrompt has an ACP agent shorten its conversation.
	CompactPrompt string `json:"compact_prompt"`

	install []string
}

// Served reports whether there is a driver for it.
func (r *Runtime) Served() bool { return r.Protocol != "" }

// TakesEffort reports whether it can be told how hard to reason.
func (r *Runtime) TakesEffort() bool { return r.Protocol == protocolCodex }

// Compacts reports whether it can shorten a conversation.
func (r *Runtime) Compacts() bool { return r.Protocol == protocolCodex || r.CompactPrompt != "" }

// Install returns the command that installs it, or nil.
func (r *Runtime) Install() []string { return r.install }

// Runtimes are the programs that a server knows.
type Runtimes struct {
	All     []*Runtime
	Default *Runtime
}

func builtIn() []*Runtime {
	npm := func(name string) []string { return []string{"npm", "install", "--global", name} }
	return []*Runtime{
		{
			ID: "codex", Name: "Codex", Aliases: []string{"openai-codex"}, Protocol: protocolCodex, Command: []string{"codex", "app-server"},
			Env: []string{"OPENAI_API_KEY", "CODEX_API_KEY", "OPENAI_BASE_URL"}, install: npm("@openai/codex"),
		},
		{
			ID: qwenID, Name: "Qwen Code", Aliases: []string{"qwen", "qwen_code", "qwencode"}, Protocol: protocolACP, Command: []string{"qwen", "--acp"},
			Env: []string{"OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL"}, ModelFlag: "--model", CompactPrompt: "/compress", install: npm("@qwen-code/qwen-code"),
		},
		{
			ID: "opencode", Name: "opencode", Protocol: protocolACP, Command: []string{"opencode", "acp"},
			Env: []string{"OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY", "OPENCODE_*"}, CompactPrompt: "/compact", install: npm("opencode-ai"),
		},
		{ID: "claude-code", Name: "Claude Code", Command: []string{"claude"}},
		{ID: "cursor", Name: "Cursor", Command: []string{"cursor-agent"}},
		{ID: "command", Name: "Any command", Command: []string{""}},
	}
}

// ParseRuntimes lays a configuration, which may be empty, over the built-in runtimes.
// preferred, unless it is empty, replaces the configuration's default.
func ParseRuntimes(config []byte, preferred string) (*Runtimes, error) {
	var document struct {
		Version  int
		Default  string
		Agents   struct{ Default string }
		Runtimes map[string]json.RawMessage
	}
	if config = bytes.TrimSpace(bytes.TrimPrefix(config, []byte("\uFEFF"))); len(config) > 0 {
		if err := decodeStrictly(config, &document); err != nil {
			return nil, err
		}
	}
	if document.Version > 1 {
		return nil, fmt.Errorf("it has version %d, and this server reads version 1", document.Version)
	}
	known := &Runtimes{All: builtIn()}
	for _, id := range slices.Sorted(maps.Keys(document.Runtimes)) {
		runtime := known.Find(id)
		if runtime == nil {
			runtime = &Runtime{ID: strings.TrimSpace(id), Name: id}
			known.All = append(known.All, runtime)
		}
		if !runtime.Served() {
			runtime.Protocol, runtime.Command = protocolACP, nil
		}
		if err := decodeStrictly(document.Runtimes[id], runtime); err != nil {
			return nil, fmt.Errorf("runtimes.%s: %w", id, err)
		}
		if runtime.Protocol = strings.ToLower(strings.TrimSpace(runtime.Protocol)); runtime.Protocol != protocolACP && runtime.Protocol != protocolCodex {
			return nil, fmt.Errorf("runtimes.%s.protocol must be acp or codex", id)
		}
		if runtime.ID == "" || len(runtime.Command) == 0 || runtime.Command[0] == "" {
			return nil, fmt.Errorf("runtimes.%s needs a name and a command, such as [\"gemini\", \"--acp\"]", id)
		}
	}
	name := cmp.Or(preferred, document.Default, document.Agents.Default, known.All[0].ID)
	if known.Default = known.Find(name); known.Default == nil || !known.Default.Served() {
		return nil, fmt.Errorf("the default %q is no runtime that is served", name)
	}
	return known, nil
}

func decodeStrictly(data []byte, value any) error {
	if err := json.Unmarshal(data, new(json.RawMessage)); err != nil {
		return fmt.Errorf("it is not JSON in UTF-8: %w", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode(value)
}

// Find returns the runtime of this id or alias, in any letter case, or nil.
func (r *Runtimes) Find(name string) *Runtime {
	same := func(other string) bool { return strings.EqualFold(strings.TrimSpace(name), other) }
	for _, runtime := range r.All {
		if same(runtime.ID) || slices.ContainsFunc(runtime.Aliases, same) {
			return runtime
		}
	}
	return nil
}

const usualVariables = `PATH HOME USER LOGNAME SHELL LANG LANGUAGE TERM TMPDIR TZ LC_* NPM_CONFIG_* CODEX_HOME QWEN_HOME
	CLAUDE_CONFIG_DIR XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_CACHE_HOME HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
	http_proxy https_proxy all_proxy no_proxy NODE_USE_ENV_PROXY SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE
	CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT`

func (r *Runner) inherits(runtime *Runtime) func(name string) bool {
	patterns := slices.Concat(strings.Fields(usualVariables), runtime.Env, r.Passthrough)
	return func(name string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			prefix, open := strings.CutSuffix(pattern, "*")
			return name == pattern || open && strings.HasPrefix(name, prefix)
		})
	}
}

// LooksSecret reports whether a variable's name suggests a secret.
func LooksSecret(name string) bool {
	return slices.ContainsFunc([]string{"TOKEN", "SECRET", "KEY", "PASSWORD", "CREDENTIAL"},
		func(word string) bool { return strings.Contains(strings.ToUpper(name), word) })
}

// Secrets returns the values of the keys that a runtime inherits.
func (r *Runner) Secrets(runtime *Runtime) (values []string) {
	inherited := r.inherits(runtime)
	for name, value := range r.Processes.Env().All() {
		if value != "" && inherited(name) && LooksSecret(name) {
			values = append(values, value)
		}
	}
	return values
}

// Path returns the runtime's program, or "" if it is not installed.
func (r *Runner) Path(runtime *Runtime) string {
	path, err := process.LookPath(runtime.Command[0], r.Processes.Env().Get("PATH"), "")
	if err != nil || unix.Access(path, unix.X_OK) != nil {
		return ""
	}
	return path
}

// Version asks the runtime's program. It returns "" if that does not say.
func (r *Runner) Version(ctx context.Context, runtime *Runtime) string {
	var said []byte
	exit, err := r.Processes.Run(ctx, process.Spec{
		Kind: tool.Helper, Argv: []string{runtime.Command[0], "--version"},
		Inherit: r.inherits(runtime), Account: r.Account, Timeout: 15 * time.Second, MaxOutput: 4096,
	}, func(stream process.Stream, data []byte) error {
		if stream == process.Stdout {
			said = append(said, data...)
		}
		return nil
	})
	if err != nil || exit.Code != 0 {
		return ""
	}
	return string(regexp.MustCompile(`\d+\.\d+[\w.+-]*`).Find(said))
}
