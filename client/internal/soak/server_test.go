//go:build linux && !race

package soak

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
)

// memoryCap is all the data that a server may map. Past it, the server dies.
const memoryCap = 384 << 20

// server is an abx-server outside any sandbox, where it can be watched, and a client of it.
type server struct {
	*client.Sandbox
	t      *testing.T
	dir    string
	daemon *testbed.Daemon
	log    bytes.Buffer
}

func newServer(t *testing.T, dir string) *server {
	needNamespaces(t)
	s := &server{t: t, dir: dir}
	cmd := exec.Command(os.Getenv("ABX_SERVER_BINARY"), "--port", "{port}", "--pty-port", "-1", "--base-dir", dir)
	cmd.Stderr = &s.log
	s.daemon = must(testbed.StartDaemon(cmd))
	t.Cleanup(func() {
		s.Close()
		_ = cmd.Process.Signal(syscall.SIGTERM) // it ends its commands
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("the server said: %.3000s", &s.log)
		}
	})
	check(t, unix.Prlimit(s.pid(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryCap, Max: memoryCap}, nil))
	s.Sandbox = must(must(client.New(client.Options{Provider: fixed{url: s.daemon.URL()}})).Connect(t.Context(), "server"))
	return s
}

// fixed is a provider that only connects, and always to one server.
type fixed struct {
	provider.Provider
	url string
}

func (fixed) Name() string { return "fixed" }

func (f fixed) Connect(_ context.Context, id string) (*provider.Handle, error) {
	return &provider.Handle{Info: provider.Info{ID: id}, Server: provider.Route{URL: f.url}}, nil
}

func (s *server) pid() int { return s.daemon.Process.Pid }

func (s *server) mib(field string) float64 { return must(testbed.ProcessMiB(s.pid(), "status", field)) }

// descriptors asks for the directory's size, since only root may list it.
func (s *server) descriptors() int64 {
	count := must(os.Stat(fmt.Sprintf("/proc/%d/fd", s.pid()))).Size()
	if count == 0 {
		testbed.Missing(s.t, "this test needs Linux 6.2 to count descriptors")
	}
	return count
}

func (s *server) holdsAtMost(descriptors int64) error {
	if now := s.descriptors(); now > descriptors {
		return fmt.Errorf("the server has %d descriptors, and had %d", now, descriptors)
	}
	return nil
}

// cpu is the processor time that the server and its ended commands have used.
func (s *server) cpu() (total time.Duration) {
	_, stat, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.pid())))), ") ")
	for _, ticks := range strings.Fields(stat)[11:15] {
		total += time.Duration(must(strconv.Atoi(ticks))) * 10 * time.Millisecond
	}
	return total
}

// atRest complains unless there was an instant at which all of the server's threads slept.
// Two readings that agree show one, since a thread that ran in between has counted a switch.
func (s *server) atRest() error {
	read := func() (threads []string) {
		for _, file := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", s.pid()))) {
			status, _ := os.ReadFile(file) // a thread that has ended makes the readings differ
			threads = append(threads, threadActivity.FindAllString(string(status), -1)...)
		}
		return threads
	}
	awake := func(line string) bool {
		return strings.HasPrefix(line, "State:") && !strings.HasSuffix(line, "(sleeping)")
	}
	if first, second := read(), read(); !slices.Equal(first, second) || slices.ContainsFunc(first, awake) {
		return fmt.Errorf("the server is still at work: %q", second)
	}
	return nil
}

var threadActivity = regexp.MustCompile(`(?m)^(State|\w+_ctxt_switches):.*`)

// lastGoroutines ends the server, and returns the stacks of those that the runtime did not start.
// It can look only once, and a goroutine that has closed its descriptor may have yet to return.
func (s *server) lastGoroutines() (stacks []string) {
	settle(s.t, s.atRest)
	check(s.t, s.daemon.Process.Signal(syscall.SIGQUIT))
	_ = s.daemon.Wait()
	for stack := range strings.SplitSeq(s.log.String(), "\n\n") {
		if strings.Contains(stack, "\ncreated by ") && !strings.Contains(stack, "\ncreated by runtime.") {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}
