//go:build linux

package interop

import (
	"bufio"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"golang.org/x/sys/unix"
)

const (
	token = "the-servers-token"
	// programsEnv has the directory of the built programs, once the tests are in their namespace.
	programsEnv = "INTEROP_PROGRAMS"
	repository  = "../../.."
)

func TestMain(m *testing.M) {
	if os.Getenv(programsEnv) == "" {
		os.Exit(runIsolated())
	}
	socket, loopback := must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)), must(unix.NewIfreq("lo"))
	loopback.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// runIsolated builds the server, and runs the tests again where there is no network.
func runIsolated() int {
	dir := must(os.MkdirTemp("", "abx-interop"))
	defer os.RemoveAll(dir)
	build := exec.Command("go", "build", "-ldflags=-w", "-o", dir, "./server/cmd/abx-server", "./server/internal/testbed/scriptedagent")
	build.Dir, build.Env, build.Stderr = repository, append(os.Environ(), "CGO_ENABLED=0", "GOWORK="), os.Stderr
	tests := exec.Command(must(os.Executable()), os.Args[1:]...)
	tests.Env, tests.Stdout, tests.Stderr = []string{programsEnv + "=" + dir, "PATH=" + os.Getenv("PATH"), "CI=" + os.Getenv("CI")}, os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	if os.Geteuid() != 0 {
		tests.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		tests.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		tests.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	for _, step := range []*exec.Cmd{build, tests} {
		if err := step.Run(); err != nil {
			log.Print(err)
			return 1
		}
	}
	return 0
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// refused checks that the SDK reads a refusal.
func refused(t *testing.T, err error, status int, code string) {
	t.Helper()
	if refusal, ok := errors.AsType[*openai.Error](err); !ok || refusal.StatusCode != status || refusal.Code != code {
		t.Errorf("got %v, want %d %s", err, status, code)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

// server is abx-server with the agents group on, and a home and a workspace of its own.
type server struct {
	openai.Client
	home, workspace string
	env             []string
	process         *exec.Cmd

	mu  sync.Mutex
	log strings.Builder
}

func newServer(t *testing.T, env ...string) *server {
	s := &server{home: t.TempDir(), workspace: t.TempDir()}
	s.env = append([]string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + s.home, "TMPDIR=" + t.TempDir(), "ABX_SERVER_TOKEN=" + token, "ABX_AGENTS_TRACES=1",
		`ABX_SERVER_POLICY={"groups": ["agents"], "defaults": {"audit": "all"}}`, "ABX_AGENTS_ALLOW_PRIVATE_URLS=1", "ABX_AGENTS_WEBHOOK_ALLOW_HTTP=1",
	}, env...)
	s.start(t)
	return s
}

func (s *server) start(t *testing.T) {
	process := exec.Command(filepath.Join(os.Getenv(programsEnv), "abx-server"), "--host", "127.0.0.1", "--port", "0", "--pty-port", "-1", "--base-dir", s.workspace)
	process.Env, s.process = s.env, process
	lines := bufio.NewScanner(must(process.StderrPipe()))
	check(t, process.Start())
	t.Cleanup(func() {
		_ = process.Process.Signal(syscall.SIGTERM)
		_ = process.Wait()
	})
	for lines.Scan() {
		if found := regexp.MustCompile(`msg=listening address=(\S+)`).FindStringSubmatch(lines.Text()); found != nil {
			s.Client = openai.NewClient(option.WithBaseURL("http://"+found[1]+"/v1"), option.WithAPIKey(token), option.WithMaxRetries(0))
			go func() {
				for lines.Scan() {
					s.mu.Lock()
					fmt.Fprintln(&s.log, lines.Text())
					s.mu.Unlock()
				}
			}()
			return
		}
	}
	t.Fatal("the server ended")
}

func (s *server) logged() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

func (s *server) newSession(t *testing.T, params openai.BetaAgentSessionNewParams) string {
	t.Helper()
	params.Environment.OfParamSelfHosted = &openai.EnvironmentParamSelfHosted{WorkspaceDirectory: s.workspace}
	session, err := s.Beta.Agents.Sessions.New(t.Context(), params)
	check(t, err)
	return session.ID
}

type item struct {
	openai.AgentSessionEventUnionItem
	raw string
}

// turn is what the SDK's own helper saw of one.
type turn struct {
	openai.Turn
	// items are the main agent's, and text is its deltas.
	items []item
	text  string
	raw   string
}

// run sends input, and follows the turn to its end. during, unless it is nil, sees each event.
func (s *server) run(t *testing.T, session, input string, during func(openai.AgentSessionEventUnion)) (result turn) {
	t.Helper()
	stream := s.Beta.Agents.Sessions.Stream(t.Context(), session, openai.AgentSessionStreamParams{Input: input})
	defer stream.Close()
	for stream.Next() {
		event := stream.Current()
		if result.raw += event.RawJSON() + "\n"; during != nil {
			during(event)
		}
		switch {
		case event.Turn.ID != "" && event.Turn.SubagentID == "":
			result.Turn = event.Turn
		case event.TurnID != result.ID:
		case event.Type == "agent.session.turn.item.done":
			result.items = append(result.items, item{event.Item, event.JSON.Item.Raw()})
		case event.Type == "agent.session.turn.output_text.delta":
			result.text += event.Delta
		}
	}
	check(t, stream.Err())
	return result
}

func (r turn) completed(t *testing.T) turn {
	t.Helper()
	if r.Status != "completed" {
		t.Fatalf("the turn is %s: %s", r.Status, r.Error.RawJSON())
	}
	return r
}

func (r turn) item(t *testing.T, kind string) item {
	t.Helper()
	for _, item := range r.items {
		if item.Type == kind {
			return item
		}
	}
	t.Fatalf("the turn has no %s:\n%s", kind, r.raw)
	panic("unreachable")
}
