//go:build linux

package conformance

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
)

var defaultGroups = []string{"core", "commands", "file_ops", "process", "terminal", "system"}

func TestEveryEndpointHasACase(t *testing.T) {
	names, subjects := map[string]bool{}, map[string]bool{}
	for _, c := range fixedCases() {
		if names[c.name] {
			t.Errorf("two cases are named %s", c.name)
		}
		names[c.name], subjects[c.subject()] = true, true
	}
	for _, endpoint := range contract.Endpoints() {
		if id := string(endpoint.ID); !subjects[id] || routes[id].path == "" {
			t.Errorf("%s needs a row in routes.go and a case named %[1]s/...", id)
		}
	}
}

func TestSharesNoCode(t *testing.T) {
	for pkg := range strings.FieldsSeq(string(must(exec.Command("go", "list", "-deps", ".").Output()))) {
		if strings.Contains(pkg, "agent-sandbox-go") && !strings.HasSuffix(pkg, "/conformance") {
			t.Errorf("the suite imports %s", pkg)
		}
	}
}

func TestServer(t *testing.T) {
	t.Parallel()
	target := startServer(t, "", nil)
	target.Require = defaultGroups
	Run(t, target)
	p := &probe{suite: must(newSuite(target)), called: map[string]bool{}}
	if left := p.attempt(t.Context(), func() {
		p.eventually("the suite's processes to end", func() error {
			return errors.Join(
				match(object{"processes": list{}}, p.send("", p.request("process_list", nil)).ok(object{})),
				match(object{"sessions": list{}}, p.send("", p.request("pty_list_sessions", nil)).ok(object{})))
		})
	}); left.Status != Passed {
		t.Error(left.Message)
	}
}

func TestServerWithEverythingOn(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"git", "bash", "python3"} {
		need(t, program)
	}
	dir := t.TempDir()
	// This Chromium can reach nothing but the test's own page.
	browser, commands := filepath.Join(dir, "chromium"), filepath.Join(dir, "commands.py")
	if err := errors.Join(
		os.WriteFile(browser, fmt.Appendf(nil, "#!/bin/sh\nexec %s --no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \"$@\"\n", need(t, "chromium")), 0o755),
		os.WriteFile(commands, []byte("from agent_sandbox.server import command\n@command()\ndef add(a: int, b: int = 1):\n    return {'sum': a + b}\n"), 0o644),
	); err != nil {
		t.Fatal(err)
	}
	pages := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<title>Page</title>") }))
	defer pages.Close()
	target := startServer(t, `{"groups": ["dev_tools", "browser", "agents"], "endpoints": {"browser_navigate": {"params": {"allow_loopback": true}}}}`,
		[]string{"ABX_SERVER_BROWSER=" + browser, scriptedAgent()}, "--commands", commands)
	target.PageURL, target.Agent, target.Require = pages.URL, "scripted", groups
	target.Smoke = []Smoke{{"add", object{"a": 41}, object{"sum": 42}}, {"add", object{"a": 1}, `"sum":2`}, {"add", object{"a": 1}, "three"}}
	report := check(t, target)
	if failed, skipped := having(report, Failed), having(report, Skipped); len(failed) != 1 || failed["smoke/add#3"] == "" || len(skipped) > 0 {
		t.Errorf("failed, where only smoke/add#3 should: %v\nskipped: %v", failed, skipped)
	}
	t.Log(report.Summary())
}

func TestAgents(t *testing.T) {
	t.Parallel()
	target := startServer(t, `{"groups": ["agents"]}`, []string{scriptedAgent(), "ABX_AGENTS_TRACES=1"})
	target.Agent, target.Only, target.Require = "scripted", regexp.MustCompile("^agents_"), []string{"agents"}
	if report := check(t, target); report.Failed+report.Skipped > 0 {
		t.Errorf("failed: %v\nskipped: %v", having(report, Failed), having(report, Skipped))
	}
	if len(routes) != 118 || len(contract.Endpoints()) != 118 || len(contract.Groups()) != 9 {
		t.Errorf("the suite has %d routes, and the contract %d in %d groups", len(routes), len(contract.Endpoints()), len(contract.Groups()))
	}
}

func TestBehindAGateway(t *testing.T) {
	t.Parallel()
	const prefix, signature = "/box/7", "sig=a%2fb&on"
	target := behind(t, startServer(t, "", nil), func(proxy *httputil.ReverseProxy) http.Handler {
		return http.StripPrefix(prefix, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			query, signed := strings.CutPrefix(r.URL.RawQuery, signature)
			if !signed || r.Header.Get("X-Zone") != "a" {
				t.Errorf("%s lacks the gateway's query or header", r.URL)
			}
			r.URL.RawQuery = strings.TrimPrefix(query, "&")
			r.Header.Del("Authorization")
			proxy.ServeHTTP(w, r)
		}))
	})
	target.URL += prefix + "/?" + signature
	target.Header, target.Require = http.Header{"X-Zone": {"a"}}, defaultGroups
	report := check(t, target)
	if report.Failed > 0 || bytes.Contains(encode(report), []byte("a%2fb")) {
		t.Errorf("%s failed: %v", report.Target, having(report, Failed))
	}
}

func TestFollowsThePolicy(t *testing.T) {
	t.Parallel()
	for policy, refused := range map[string]string{
		`{"preset": "locked"}`:        "refused/shell-on-other-faces",
		`{"preset": "read-only"}`:     "refused/files_delete",
		`{"preset": "hardened"}`:      "refused/pty_connect",
		`{"preset": "transfer-only"}`: "refused/run_command",
		`{"groups": {"terminal": false}, "endpoints": {"shell": {"params": {"allow_commands": ["make"]}}},
		  "auth": {"tokens": [{"id": "ci", "token_env": "CI_TOKEN", "scopes": ["files:*", "process:run"]}]}}`: "refused/system_info",
	} {
		target := startServer(t, policy, []string{"CI_TOKEN=" + token})
		target.Require = []string{"process"}
		report := check(t, target)
		_, passed := having(report, Passed)[refused]
		if failed := having(report, Failed); !passed || report.Skipped < 20 || len(failed) != 1 || failed["require/process"] == "" {
			t.Errorf("%s: %s, and only require/process should fail: %v", policy, report.Summary(), failed)
		}
	}
}

func TestKnownFailuresAndReports(t *testing.T) {
	t.Parallel()
	target := behind(t, startServer(t, "", nil), replacing("/health", `"ok"`, `"<fine>"`))
	target.Level, target.Only = Base, regexp.MustCompile(`^(health|ports|git_diff|connect)/`)
	target.KnownFailing = []string{"health/says-ok", "ports/has-its-shape"}
	report := check(t, target)
	if got := report.Summary(); got != "0 passed, 2 failed, 1 skipped, 1 known to fail" || !strings.Contains(having(report, Failed)["ports/has-its-shape"], "off the list") {
		t.Errorf("%s: %v", got, report.Results)
	}
	var document bytes.Buffer
	var parsed struct {
		Suite junitSuite `xml:"testsuite"`
	}
	if err := report.WriteJUnit(&document); err != nil {
		t.Fatal(err)
	}
	if err := xml.Unmarshal(document.Bytes(), &parsed); err != nil {
		t.Fatal(err)
	}
	if s := parsed.Suite; s.Tests != 4 || s.Failures != 2 || s.Skipped != 2 || !slices.ContainsFunc(s.Cases, func(c junitCase) bool {
		return c.Name == "health/needs-no-token" && c.Failure != nil && strings.Contains(c.Failure.Message, "fine")
	}) {
		t.Errorf("JUnit: %s", &document)
	}
}

func TestRunsNothing(t *testing.T) {
	t.Parallel()
	server := startServer(t, "", nil)
	hangsUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangsUp.Close()
	for _, row := range []struct {
		target Target
		want   error
	}{
		{Target{URL: hangsUp.URL + "?sig=secret"}, ErrUnreachable},
		{behind(t, Target{URL: hangsUp.URL}, func(p *httputil.ReverseProxy) http.Handler { return p }), ErrUnreachable},
		{Target{URL: server.URL, Token: "secret"}, ErrUnauthorized},
		{Target{URL: "box?sig=secret"}, ErrInvalidTarget},
		{Target{URL: server.URL, Level: "half"}, ErrInvalidTarget},
		{Target{URL: server.URL, Require: []string{"files"}}, ErrInvalidTarget},
		{Target{URL: server.URL, Token: token, KnownFailing: []string{"health/typo"}}, ErrInvalidTarget},
		{Target{URL: server.URL, Token: token, Only: regexp.MustCompile("typo")}, ErrInvalidTarget},
	} {
		if _, err := Check(t.Context(), row.target); !errors.Is(err, row.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %v", row.target.URL, err, row.want)
		}
	}
}
