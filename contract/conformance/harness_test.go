//go:build linux

package conformance

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

const token = "the-servers-token"

var serverBinary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "abx-test")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	serverBinary = filepath.Join(dir, "abx-server")
	build := exec.Command("../../scripts/build-for-test", "-o", dir,
		"github.com/agent-sandbox-go/abx/server/cmd/abx-server", "github.com/agent-sandbox-go/abx/server/internal/testbed/scriptedagent")
	if output, err := build.CombinedOutput(); err != nil {
		log.Panicf("%v: %s", err, output)
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// need returns the path of a program. Without it the test is skipped, or in CI fails.
func need(t *testing.T, program string) string {
	path, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return path
}

// scriptedAgent returns the variable that gives a server the runtime "scripted".
func scriptedAgent() string {
	return fmt.Sprintf(`ABX_AGENTS_CONFIG={"runtimes": {"scripted": {"command": [%q], "compact_prompt": "/compact"}}}`, filepath.Join(filepath.Dir(serverBinary), "scriptedagent"))
}

// startServer runs abx-server, and checks in the end that the suite left nothing in it.
func startServer(t *testing.T, policy string, env []string, args ...string) Target {
	dir := t.TempDir()
	server := exec.Command(serverBinary, append([]string{"--host", "127.0.0.1", "--port", "0", "--pty-port", "-1", "--base-dir", dir}, args...)...)
	server.Env = append(env, "PATH="+os.Getenv("PATH"), "HOME="+t.TempDir(), "ABX_SERVER_TOKEN="+token, "ABX_SERVER_POLICY="+policy)
	output := must(server.StderrPipe())
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGTERM)
		_ = server.Wait()
		if left := must(os.ReadDir(dir)); len(left) > 0 {
			t.Errorf("the suite left %v", left)
		}
	})
	var said strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); fmt.Fprintln(&said, lines.Text()) {
		if found := regexp.MustCompile(`msg=listening address=(\S+)`).FindStringSubmatch(lines.Text()); found != nil {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return Target{URL: "http://" + found[1], Token: token}
		}
	}
	t.Fatalf("the server ended: %s", &said)
	return Target{}
}

// behind puts a reverse proxy before a target. adjust may change the proxy, or wrap it.
func behind(t *testing.T, target Target, adjust func(*httputil.ReverseProxy) http.Handler) Target {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(target.URL)))
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0)
	// Closing any test server closes the default transport's idle connections, which can fail a call that is ending.
	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	proxy.Transport = transport
	adjusted := adjust(proxy)
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// net/http closes the body when the reply begins. If the proxy looked for its end after that, it would cut the reply.
		if r = r.WithContext(r.Context()); r.ContentLength > 0 {
			r.Body = io.NopCloser(io.LimitReader(r.Body, r.ContentLength))
		}
		adjusted.ServeHTTP(w, r)
	}))
	front.Config.ErrorLog = proxy.ErrorLog
	front.Start()
	t.Cleanup(front.Close)
	target.URL = front.URL
	return target
}

func check(t *testing.T, target Target) *Report {
	t.Helper()
	report, err := Check(t.Context(), target)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// having returns the messages of the cases with a status, by name.
func having(report *Report, status Status) map[string]string {
	found := map[string]string{}
	for _, result := range report.Results {
		if result.Status == status {
			found[result.Name] = result.Message
		}
	}
	return found
}
