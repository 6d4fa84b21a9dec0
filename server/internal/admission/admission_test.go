package admission_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newGate(document string, config admission.Config) *admission.Gate {
	config.Policy = must(policy.Compile(must(policy.Parse([]byte(document))), policy.Options{Getenv: func(name string) string { return "value of " + name }}))
	return admission.New(config)
}

func expect(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

// tree makes base/{bin/tool, dir/a.key, file} and links in and out of base.
func tree(t testing.TB) (base string) {
	base = filepath.Join(must(filepath.EvalSymlinks(t.TempDir())), "base")
	for _, dir := range []string{"dir", "bin"} {
		if err := os.MkdirAll(filepath.Join(base, dir), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for name, mode := range map[string]os.FileMode{"dir/a.key": 0o644, "file": 0o644, "bin/tool": 0o755, "dir/tool": 0o755} {
		if err := os.WriteFile(filepath.Join(base, name), nil, mode); err != nil {
			t.Fatal(err)
		}
	}
	links := map[string]string{"in": "dir", "out": "..", "dangling": "../missing", "loop": "loop", "alias": "dir/a.key", "renamed": "bin/tool"}
	for name, target := range links {
		if err := os.Symlink(target, filepath.Join(base, name)); err != nil {
			t.Fatal(err)
		}
	}
	return base
}

func TestPaths(t *testing.T) {
	base := tree(t)
	gate := newGate(`endpoints: {"*": {paths: {deny: ["*.key"]}}, download: {paths: {symlinks: never}}, files_mkdir: {paths: {read_only: true}}}`,
		admission.Config{BaseDir: base})
	call := must(gate.Enter(nil, "upload", "POST"))
	if got := must(call.Path(admission.Write, "in/new/../x")); got != base+"/dir/x" {
		t.Errorf("resolved to %s", got)
	}
	if got := must(call.LinkPath(admission.Delete, "out")); got != base+"/out" {
		t.Errorf("the link resolved to %s", got)
	}
	for raw, want := range map[string]error{
		"": contract.ErrInvalidPath, "a\x00": contract.ErrInvalidPath, "loop": contract.ErrInvalidPath,
		"..": contract.ErrPathNotAllowed, base + "2": contract.ErrPathNotAllowed, "out/x": contract.ErrPathNotAllowed,
		"dangling": contract.ErrPathNotAllowed, "alias": contract.ErrPathDenied, "dir/a.key": contract.ErrPathDenied,
	} {
		_, err := call.Path(admission.Write, raw)
		expect(t, raw, err, want)
	}
	expect(t, "never", gate.Check(call.Identity, "download", "", "in/x"), contract.ErrSymlinkDenied)
	expect(t, "never, no link", gate.Check(call.Identity, "download", "", "dir/x"), nil)
	expect(t, "read-only", gate.Check(call.Identity, "files_mkdir", "", "x"), contract.ErrReadOnly)
	expect(t, "remove the root", call.Removable(base), contract.ErrPathDenied)
	expect(t, "remove a denied entry", call.Removable(base+"/dir"), contract.ErrPathDenied)
	expect(t, "remove", call.Removable(base+"/bin"), nil)
}

func FuzzPath(f *testing.F) {
	base := tree(f)
	call := must(newGate(`endpoints: {upload: {paths: {deny: ["*.key"]}}}`, admission.Config{BaseDir: base}).Enter(nil, "upload", "POST"))
	for _, seed := range []string{"in/../out/base/file", "out/base/alias", "/", "dangling/../file"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		resolved, err := call.Path(admission.Write, raw)
		if err != nil {
			return
		}
		followed, err := filepath.EvalSymlinks(resolved)
		if err == nil && followed != resolved || !strings.HasPrefix(resolved+"/", base+"/") || strings.HasSuffix(resolved, ".key") {
			t.Fatalf("%q was admitted as %q", raw, resolved)
		}
	})
}

func TestMoveObeysUploadRules(t *testing.T) {
	base := tree(t)
	call := must(newGate(`endpoints: {upload: {params: {deny_extensions: [.sh], overwrite: false}}}`, admission.Config{BaseDir: base}).Enter(nil, "files_move", "POST"))
	for destination, want := range map[string]error{"/x.sh": contract.ErrExtensionNotAllowed, "/bin/tool": contract.ErrFileExists, "/x": nil} {
		_, err := call.Move(base+"/file", base+destination)
		expect(t, destination, err, want)
	}
}

func TestAllowedNameAdmitsNoOtherFile(t *testing.T) {
	base := tree(t)
	config := admission.Config{BaseDir: base, Path: base + "/bin"}
	allow := must(newGate(`defaults: {params: {allow_commands: ["tool", "cat {path}"]}}`, config).Enter(nil, "shell", "POST"))
	deny := must(newGate(`defaults: {params: {deny_commands: ["tool"]}}`, config).Enter(nil, "shell", "POST"))
	for _, c := range []struct {
		call      *admission.Call
		line, cwd string
		env       map[string]string
		want      error
	}{
		{allow, "tool", "", nil, nil},
		{allow, base + "/bin/tool", "", nil, nil},
		{allow, "dir/tool", "", nil, contract.ErrCommandNotAllowed},
		{allow, "./tool", "dir", nil, contract.ErrCommandNotAllowed},
		{allow, "tool", "", map[string]string{"PATH": base + "/dir"}, contract.ErrCommandNotAllowed},
		{allow, "tool", "", map[string]string{"LD_PRELOAD": "x.so"}, contract.ErrEnvVarNotAllowed},
		{allow, "tool", "", map[string]string{"abx_x": ""}, contract.ErrEnvVarDenied},
		{allow, "tool", "", map[string]string{"1A": ""}, contract.ErrEnvInvalid},
		{allow, "tool", "out", nil, contract.ErrPathNotAllowed},
		{allow, "cat out/x", "", nil, contract.ErrPathNotAllowed},
		{deny, "./renamed", "", nil, contract.ErrCommandNotAllowed},
		{deny, "/proc/self/exe", "", nil, contract.ErrProcessDenied},
		{deny, strings.Repeat("a ", 257), "", nil, contract.ErrCommandInvalid},
	} {
		_, err := c.call.CommandLine(c.line, c.env, c.cwd)
		expect(t, c.line, err, c.want)
	}
	if got := must(allow.CommandLine("cat x", nil, "in")); got.Argv[1] != base+"/dir/x" {
		t.Errorf("runs as %q", got.Argv)
	}
}

func TestURLs(t *testing.T) {
	config := admission.Config{Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
		if host == "intranet.test" {
			return []netip.Addr{netip.MustParseAddr("10.0.0.1")}, nil
		}
		return nil, errors.New("no such host")
	}}
	for params, cases := range map[string]map[string]error{
		``: {
			"https://a.test/": nil, "file:///etc/passwd": contract.ErrURLInvalid, "http://a.test:0": contract.ErrURLInvalid,
			"http://2130706433": contract.ErrURLInvalid, "http://a.LOCALHOST.": contract.ErrURLDenied,
			"http://[::ffff:10.0.0.1]": contract.ErrURLDenied, "http://0.0.0.0": contract.ErrURLDenied,
		},
		`allow_loopback: true`:         {"http://localhost:3000": nil, "http://127.0.0.1": nil, "http://10.0.0.1": contract.ErrURLDenied},
		`block_private_networks: true`: {"http://intranet.test": contract.ErrURLNotAllowed, "http://unknown.test": nil, "ftp://a.test": contract.ErrURLNotAllowed},
		`url_allow: ["https://a.test/*"], url_deny: ["*/admin"]`: {
			"https://a.test/x": nil, "https://a.test/admin": contract.ErrURLNotAllowed, "https://b.test/": contract.ErrURLNotAllowed,
		},
	} {
		gate := newGate(`defaults: {params: {`+params+`}}`, config)
		for url, want := range cases {
			expect(t, params+" "+url, gate.CheckURL(t.Context(), url), want)
		}
	}
}

func TestRateAndConcurrency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := newGate(`defaults: {limits: {rate_per_minute: 2, max_concurrency: 1}}`, admission.Config{})
		first := must(gate.Enter(nil, "shell", "POST"))
		_, err := gate.Enter(nil, "shell", "POST")
		expect(t, "second at once", err, contract.ErrConcurrencyLimited)
		must(gate.Enter(nil, "ports", "GET")).Finish(nil)
		first.Finish(nil)
		must(gate.Enter(nil, "shell", "POST")).Finish(nil)
		_, err = gate.Enter(nil, "shell", "POST")
		if coded := contract.AsError(err); coded == nil || coded.Kind != contract.ErrRateLimited || coded.RetryAfter != 30*time.Second {
			t.Fatalf("third in a minute: %+v", coded)
		}
		time.Sleep(30 * time.Second) // on synctest's clock
		_, err = gate.Enter(nil, "shell", "POST")
		expect(t, "after the wait", err, nil)
	})
}

func TestIdentityAndAudit(t *testing.T) {
	var log bytes.Buffer
	gate := newGate(`{endpoints: {download: {audit: all}}, auth: {tokens: [{id: reader, token_env: R, scopes: ["files:read"]}]}}`,
		admission.Config{BaseDir: "/srv", Audit: &log})
	reader := http.Header{"Authorization": {"bEARER  value of R "}}
	_, err := gate.Enter(http.Header{"X-Access-Token": {"a", "b"}}, "shell", "POST")
	expect(t, "two tokens", err, contract.ErrAmbiguousCredentials)
	_, err = gate.Enter(reader, "shell", "POST")
	expect(t, "scope", err, contract.ErrMissingScope)
	must(gate.Enter(nil, "health", "GET")).Finish(nil)
	call := must(gate.Enter(reader, "download", "GET"))
	must(call.Path(admission.Read, "a"))
	call.Finish(nil)
	if call.Visible("R") || call.Visible("my_Password") || !call.Visible("HOME") {
		t.Error("the wrong variables are visible")
	}
	want := `{"identity":null,"endpoint":"shell","method":"POST","decision":"deny","status":400,"code":"ambiguous_credentials","paths":[]}
{"identity":"reader","endpoint":"shell","method":"POST","decision":"deny","status":403,"code":"missing_scope","paths":[]}
{"identity":"reader","endpoint":"download","method":"GET","decision":"allow","status":200,"code":null,"paths":["/srv/a"]}
`
	if got := regexp.MustCompile(`"ts":[0-9.]+,`).ReplaceAllString(log.String(), ""); got != want {
		t.Errorf("audit:\n%s", got)
	}
}
