//go:build linux

package serverclient_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/serverclient"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/agents"
)

const (
	// slowCommand detaches one process, and then says that it is under way.
	slowCommand = "Run `setsid tail -f /dev/null >/dev/null 2>&1 & echo early; touch started; tail -f /dev/null`"
	twoCallers  = `ABX_SERVER_POLICY={"groups": ["agents"], "defaults": {"audit": "all"}, "auth": {"tokens": [
		{"id": "ann", "token_env": "ANN", "scopes": ["agents:use"]}, {"id": "bob", "token_env": "BOB", "scopes": ["agents:use"]}]}}`
)

var scriptedAgent = sync.OnceValues(func() (string, error) {
	program := filepath.Join(filepath.Dir(os.Getenv("ABX_SERVER_BINARY")), "scriptedagent")
	return program, testbed.Build("github.com/agent-sandbox-go/abx/server/internal/testbed/scriptedagent", program)
})

// bed is a server with the agents group on and a scripted agent. It is its own client, as ann.
type bed struct {
	*serverclient.Client
	t               *testing.T
	url             string
	home, workspace string
	env             []string
	process         *exec.Cmd

	mu  sync.Mutex
	log strings.Builder
}

func newBed(t *testing.T, env ...string) *bed {
	t.Parallel()
	program, err := scriptedAgent()
	check(t, err)
	b := &bed{t: t, home: t.TempDir(), workspace: t.TempDir()}
	b.env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + b.home, twoCallers, "ANN=anns-token", "BOB=bobs-token", "ABX_AGENTS_TRACES=1",
		fmt.Sprintf(`ABX_AGENTS_CONFIG={"default": "scripted", "runtimes": {"scripted": {"command": [%q]},
			"forgetful": {"command": [%[1]q, "--forgetful"]}, "absent": {"command": ["no-such-agent"]}}}`, program),
	}
	b.start(env...)
	return b
}

// start runs the server, with more variables from now on.
func (b *bed) start(env ...string) {
	process := exec.Command(os.Getenv("ABX_SERVER_BINARY"), "--host", "127.0.0.1", "--port", "0", "--pty-port", "-1", "--base-dir", b.workspace)
	b.env = append(b.env, env...)
	process.Env, b.process = b.env, process
	output, err := process.StderrPipe()
	check(b.t, err)
	check(b.t, process.Start())
	b.t.Cleanup(func() {
		_ = process.Process.Signal(syscall.SIGTERM)
		_ = process.Wait()
	})
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if found := regexp.MustCompile(`listening address=(\S+)`).FindStringSubmatch(lines.Text()); found != nil {
			b.url = "http://" + found[1]
			b.Client = b.as("anns-token")
			go func() {
				for lines.Scan() {
					b.mu.Lock()
					fmt.Fprintln(&b.log, lines.Text())
					b.mu.Unlock()
				}
			}()
			return
		}
	}
	b.t.Fatal("the server ended")
}

func (b *bed) as(token string) *serverclient.Client {
	return connect(b.t, b.url, serverclient.Options{Token: token})
}

func (b *bed) restart(signal syscall.Signal, env ...string) {
	check(b.t, b.process.Process.Signal(signal))
	_ = b.process.Wait()
	b.start(env...)
}

// must panics, whose stack shows the call that failed.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func failure[T any](_ T, err error) error { return err }

func asJSON(value any) string { return string(must(json.Marshal(value))) }

func (b *bed) equal(what string, got, want any) {
	b.t.Helper()
	if asJSON(got) != asJSON(want) {
		b.t.Errorf("%s:\n got %.2000s\nwant %.2000s", what, asJSON(got), asJSON(want))
	}
}

func (b *bed) refuses(what string, err error, kind contract.ErrorKind) {
	b.t.Helper()
	if !errors.Is(err, kind) {
		b.t.Errorf("%s: got %v, want %s", what, err, string(kind))
	}
}

func (b *bed) session(params agents.SessionParams) string {
	if params.Environment.ID == "" {
		params.Environment.WorkspaceDirectory = b.workspace
	}
	return must(b.AgentsSessionsCreate(b.t.Context(), &params)).ID
}

func (b *bed) post(id, text string) error {
	return b.AgentsSessionsEventsCreate(b.t.Context(), id, &agents.InputParams{Input: agents.Text(text)})
}

func (b *bed) cancel(id string) {
	check(b.t, b.AgentsSessionsEventsCreate(b.t.Context(), id, &agents.InputParams{Events: []agents.InputEvent{{Type: agents.InputCancel}}}))
}

func collect[T any](events iter.Seq2[*T, error]) (all []T, err error) {
	for event, err := range events {
		if err != nil {
			return all, err
		}
		all = append(all, *event)
	}
	return all, nil
}

// events returns those after one, once the session is idle.
func (b *bed) events(id, after string) []agents.Event {
	return must(collect(b.AgentsSessionsEventsStream(b.t.Context(), id, &agents.StreamParams{After: after})))
}

// turns returns them oldest first, once the session is idle.
func (b *bed) turns(id string) []agents.Turn {
	testbed.Eventually(b.t, "the session was idle", func() bool { return must(b.AgentsSessionsGet(b.t.Context(), id)).Status == agents.Idle })
	return must(b.AgentsSessionsTurnsList(b.t.Context(), id, &agents.ListParams{Order: "asc", Limit: 100})).Data
}

// run returns a turn as it ended, and its last message.
func (b *bed) run(id, text string) (turn agents.Turn, said string) {
	b.t.Helper()
	check(b.t, b.post(id, text))
	turns := b.turns(id)
	turn = turns[len(turns)-1]
	if items := must(b.AgentsSessionsTurnsItemsList(b.t.Context(), id, turn.ID, nil)).Data; len(items) > 0 && items[0].Content != nil {
		said = items[0].Content[0].Text
	}
	return turn, said
}

// outcomes describes turns as "completed" or "failed CODE".
func outcomes(turns ...agents.Turn) (all []string) {
	for _, turn := range turns {
		if all = append(all, string(turn.Status)); turn.Error != nil {
			all[len(all)-1] += " " + turn.Error.Code
		}
	}
	return all
}

// survivors returns the processes that the server's agents started, which all have its home.
func (b *bed) survivors() (commands []string) {
	for _, dir := range must(filepath.Glob("/proc/[0-9]*")) {
		env, _ := os.ReadFile(dir + "/environ")
		if strings.Contains(string(env), "HOME="+b.home+"\x00") && dir != fmt.Sprint("/proc/", b.process.Process.Pid) {
			command, _ := os.ReadFile(dir + "/cmdline")
			commands = append(commands, string(command))
		}
	}
	return commands
}

func (b *bed) awaitSlowCommand() {
	b.t.Helper()
	testbed.Eventually(b.t, "the command started", func() bool { return os.Remove(filepath.Join(b.workspace, "started")) == nil })
	// A process shows no environment while it is in exec, so one look can miss it.
	testbed.Eventually(b.t, "both of its tails run", func() bool {
		return len(slices.DeleteFunc(b.survivors(), func(command string) bool { return !strings.HasPrefix(command, "tail\x00") })) >= 2
	})
}

func (b *bed) none(what string, found []string) {
	b.t.Helper()
	if len(found) > 0 {
		b.t.Errorf("%s: %q", what, found)
	}
}
