package templates_test

import (
	"bufio"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/client/serverclient"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve builds a server, starts it in an empty directory and returns its client.
func serve(t *testing.T, pkg string, args ...string) *serverclient.Client {
	program := filepath.Join(t.TempDir(), "server")
	build := exec.Command("../../scripts/build-for-test", "-o", program, pkg)
	build.Stderr = os.Stderr
	check(t, build.Run())

	cmd := exec.Command(program, append([]string{"serve", "--host", "127.0.0.1", "--port", "0", "--pty-port", "-1", "--base-dir", "."}, args...)...)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "ABX_SERVER_TOKEN=example")
	log, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		check(t, cmd.Wait())
	})
	line, _ := bufio.NewReader(log).ReadString('\n')
	address := regexp.MustCompile(`listening address=(\S+)`).FindStringSubmatch(line)
	if address == nil {
		t.Fatalf("the server says %q", line)
	}
	c, err := serverclient.New("http://"+address[1], serverclient.Options{Token: "example"})
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func callCommands(t *testing.T, c *serverclient.Client) {
	ctx := t.Context()
	var greeting struct{ Message string }
	if err := c.Call(ctx, "hello", nil, &greeting); err != nil || greeting.Message != "Hello, world!" {
		t.Errorf("hello gave %q, %v", greeting, err)
	}
	_, err := c.FilesUploadStream(ctx, &abxv1.FilesUploadStreamRequest{Path: "a.txt"}, strings.NewReader("The cat or\nthe dog"))
	check(t, err)
	var counts map[string]int
	check(t, c.Call(ctx, "count_words", map[string]any{"files": []string{"a.txt"}, "min_length": 3}, &counts))
	if !maps.Equal(counts, map[string]int{"the": 2, "cat": 1, "dog": 1}) {
		t.Errorf("the counts are %v", counts)
	}
	outside, err := filepath.Abs("doc.go")
	check(t, err)
	if c.Call(ctx, "count_words", map[string]any{"files": []string{outside}}, nil) == nil {
		t.Error("a file outside the directory was read")
	}
}

func TestGoCommands(t *testing.T) {
	c := serve(t, "./go-commands")
	callCommands(t, c)
	if _, err := c.Shell(t.Context(), &abxv1.ShellRequest{Command: "true"}); !errors.Is(err, contract.ErrEndpointDisabled) {
		t.Errorf("the policy let a shell through: %v", err)
	}
}

func TestPythonCommands(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("this test needs python3")
	}
	commands, err := filepath.Abs("python-commands/commands.py")
	check(t, err)
	callCommands(t, serve(t, "github.com/agent-sandbox-go/abx/server/cmd/abx-server", "--commands", commands))
}
