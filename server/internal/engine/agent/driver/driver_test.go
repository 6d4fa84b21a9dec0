package driver

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

const config = `{"version": 1, "default": "Mine", "runtimes": {"mine": {"command": ["m", "--acp"]}, "QWEN": {"command": ["/opt/qwen", "--acp"]}}}`

func TestConfigurationAsPeopleSaveIt(t *testing.T) {
	for _, text := range []string{config, "\uFEFF" + config + "\r\n", strings.ReplaceAll(config, ", ", ",\r\n\t"), strings.ReplaceAll(config, `"command"`, `"Command"`)} {
		known, err := ParseRuntimes([]byte(text), "")
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		if qwen := known.Find("qwen-code"); known.Default.ID != "mine" || known.Default.Protocol != "acp" || qwen.Command[0] != "/opt/qwen" || !qwen.Compacts() {
			t.Errorf("%q gave %+v and %+v", text, known.Default, qwen)
		}
	}
	for text, want := range map[string]string{
		`{"version": 2}`: "version 2", `{"runtime": {}}`: `"runtime"`, `{"default": "cursor"}`: "no runtime that is served", "{} {}": "not JSON", "\xff\xfe{\x00}\x00": "UTF-8",
		`{"runtimes": {"a": {}}}`: "runtimes.a needs", `{"runtimes": {"a": {"command": "a b"}}}`: "runtimes.a:", `{"runtimes": {"a": {"protocol": "mcp"}}}`: "acp or codex",
	} {
		if _, err := ParseRuntimes([]byte(text), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func FuzzParseRuntimes(f *testing.F) {
	f.Add(config)
	f.Fuzz(func(t *testing.T, text string) {
		if known, err := ParseRuntimes([]byte(text), ""); err == nil && (!known.Default.Served() || len(known.Default.Command) == 0) {
			t.Errorf("the default is %+v", known.Default)
		}
	})
}

// deaf ignores a turn that never gets as far as saying anything.
type deaf struct{ Sink }

func (deaf) Started(process.Mark) {}

func TestProgramsThatAreNoAgents(t *testing.T) {
	engine := process.New(process.Options{})
	defer engine.Close()
	runner := Runner{Processes: engine, TurnTimeout: time.Minute, IdleTimeout: time.Minute}
	for script, want := range map[string]string{
		"echo banner; echo 'unknown flag' >&2; exit 2":                               "exit status 2: unknown flag",
		"head -c 9000000 /dev/zero; sleep 100":                                       "a message of more than",
		`read a; echo '{"id": 1, "result": {"protocolVersion": 7}}'; cat >/dev/null`: "version 7",
		"seq 100000 >&2; kill -9 $$":                                                 "signal: killed",
	} {
		runtime := &Runtime{ID: "odd", Protocol: protocolACP, Command: []string{"sh", "-c", script}}
		err := runner.Run(t.Context(), Request{Runtime: runtime, Dir: t.TempDir()}, deaf{})
		if _, ok := errors.AsType[*Failure](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %.300v, want %q", script, err, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := runner.Run(ctx, Request{Runtime: &Runtime{Protocol: protocolCodex, Command: []string{"sleep", "100"}}}, deaf{}); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancel before the handshake gave %v", err)
	}
}

func TestUsageIsTheSameHoweverAnAgentCounts(t *testing.T) {
	for _, reported := range []acpUsage{
		{InputTokens: 100, OutputTokens: 10, TotalTokens: 110, CachedReadTokens: 60, ThoughtTokens: 4},
		{InputTokens: 40, OutputTokens: 10, TotalTokens: 110, CachedReadTokens: 60, ThoughtTokens: 4},
		{InputTokens: 40, OutputTokens: 6, TotalTokens: 110, CachedReadTokens: 60, ThoughtTokens: 4},
	} {
		if got := reported.usage(); got != (Usage{100, 60, 0, 10, 4}) {
			t.Errorf("%+v gave %+v", reported, got)
		}
	}
}
