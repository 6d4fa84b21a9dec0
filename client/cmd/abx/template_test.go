package main

import (
	"archive/tar"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/template"
)

func putFile(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

func fileText(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}

func refused(t *testing.T, status int, says string, args ...string) {
	t.Helper()
	if got := abxWithInput(t, "", args...); got.status != status || !strings.Contains(got.stderr+got.stdout, says) {
		t.Errorf("abx %q: got %+v, want status %d and %q", args, got, status, says)
	}
}

func TestTemplateInit(t *testing.T) {
	t.Parallel()
	for kind, part := range map[string]string{"go": "commands.go", "python": "commands.py", "node": "Dockerfile", "minimal": "Dockerfile"} {
		for providerName, workdir := range map[string]string{"local": "/app", "alicloud-express": "/home/user/app"} {
			dir := filepath.Join(t.TempDir(), "My Kit")
			contains(t, abx(t, "template", "init", dir, "-t", kind, "--provider", providerName), part)
			got := decode[template.Template](t, abx(t, "template", "check", dir, "--json"))
			if got.Name != "my-kit" || got.Workdir != workdir || (got.StartCmd == "") != strings.Contains(fileText(dir+"/Dockerfile"), "CMD") {
				t.Errorf("%s on %s: %+v", kind, providerName, got)
			}
		}
	}

	project := t.TempDir()
	putFile(t, project+"/requirements.txt", "flask\n")
	putFile(t, project+"/.dockerignore", "mine")
	if abx(t, "template", "init", project, "--adopt", "--dry-run"); fileText(project+"/template.yaml") != "" {
		t.Error("a dry run wrote")
	}
	abx(t, "template", "init", project, "--adopt", "--name", "shop")
	contains(t, fileText(project+"/Dockerfile")+fileText(project+"/.dockerignore"), "-r requirements.txt", "mine")
	refused(t, exitFailure, "--force", "template", "init", project)
	if fileText(project+"/commands.go") != "" {
		t.Error("a refused init wrote")
	}
	copied := filepath.Join(t.TempDir(), "copy")
	abx(t, "template", "init", copied, "--from", project)
	contains(t, abx(t, "template", "check", copied)+fileText(copied+"/requirements.txt"), "copy 0.1.0", "flask")

	refused(t, exitUsage, "rust", "template", "init", t.TempDir(), "-t", "rust")
	refused(t, exitUsage, "--name", "template", "init", t.TempDir(), "--name", "../x")
	refused(t, exitUsage, "--registry", "deploy", project)
	refused(t, exitFailure, "E2004", "template", "check", t.TempDir())
}

const testIndex = `schema_version: 1
templates:
  - {name: pdf-kit, repo: "https://github.com/ann/boxes.git", path: pdf, ref: v2.1, description: Splits PDF files, tags: [Office], status: official}
  - {name: other, repo: ann/other, providers: [later]}
`

// outage is the count of requests after which fakeGitHub fails.
const outage = 1000

// fakeGitHub serves an index and repositories, and counts the requests.
func fakeGitHub(t *testing.T) (server *httptest.Server, requests *atomic.Int32) {
	requests = &atomic.Int32{}
	repositories := map[string]map[string]string{
		"/repos/ann/boxes/tarball/v2.1": {"top/README.md": "", "top/pdf/template.yaml": "name: pdf-kit\nalias: pdf\nenv: {KIT: pdf}\nsmoke: [{command: none}]\n"},
		"/repos/ann/escapes/tarball":    {"top/template.yaml": "name: escapes", "top/../escaped": "x"},
		"/repos/ann/empty/tarball":      {},
	}
	server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		files, isRepository := repositories[r.URL.Path]
		if hasToken := r.Header.Get("Authorization") == "Bearer secret"; hasToken != strings.HasPrefix(r.URL.Path, "/repos/") {
			t.Errorf("%s: the token is for GitHub, and only for it", r.URL)
		}
		switch {
		case requests.Add(1) > outage:
			w.WriteHeader(http.StatusBadGateway)
		case r.URL.Path == "/index" && r.Header.Get("If-None-Match") == `"1"`:
			w.WriteHeader(http.StatusNotModified)
		case r.URL.Path == "/index":
			w.Header().Set("ETag", `"1"`)
			fmt.Fprint(w, testIndex)
		case r.URL.Path == "/repos/ann/other/tarball":
			w.Header().Set("X-RateLimit-Remaining", "0")
			w.WriteHeader(http.StatusForbidden)
		case isRepository:
			packed := gzip.NewWriter(w)
			archive := tar.NewWriter(packed)
			_ = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "top/pdf/link", Linkname: "template.yaml"})
			for name, content := range files {
				_ = archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))})
				fmt.Fprint(archive, content)
			}
			_, _ = archive.Close(), packed.Close()
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	for name, value := range map[string]string{
		"ABX_HOME": t.TempDir(), "GITHUB_API_URL": server.URL, "GITHUB_TOKEN": "secret", "ABX_TEMPLATE_INDEX_URL": server.URL + "/index",
	} {
		t.Setenv(name, value)
	}
	return server, requests
}

func TestTemplateIndex(t *testing.T) {
	server, requests := fakeGitHub(t)
	search := func(args ...string) (names string) {
		for _, listing := range decode[[]catalog.Listing](t, abx(t, append([]string{"template", "search", "--json"}, args...)...)) {
			names += listing.Name + ";"
		}
		return names
	}
	got := []string{search(), search("SPLITS"), search("-t", "office"), search("-s", "community"), search("none")}
	if !slices.Equal(got, []string{"pdf-kit;other;", "pdf-kit;", "pdf-kit;", "other;", ""}) || requests.Load() != 1 {
		t.Errorf("got %q in %d requests", got, requests.Load())
	}
	if refused(t, exitNotFound, "abx template search", "template", "install", "unlisted"); requests.Load() != 2 {
		t.Errorf("a miss made %d refreshes", requests.Load()-1)
	}
	refused(t, exitFailure, "E5000", "template", "search", "--index-url", server.URL+"/elsewhere")

	requests.Store(outage)
	refused(t, 0, "older copy", "template", "search", "--refresh")
	file := filepath.Join(t.TempDir(), "index.yaml")
	for index, says := range map[string]string{
		testIndex + "  - {name: PDF-kit, repo: a/b}":     "index.yaml:5: templates.2: two templates",
		testIndex + "  - {name: x, repo: a/b, path: ..}": "leaves its repository",
		"schema_version: 2\ntemplates: []":               "only version 1",
	} {
		putFile(t, file, index)
		refused(t, exitFailure, says, "template", "search", "--index-url", file)
	}
}

func TestTemplateInstall(t *testing.T) {
	_, requests := fakeGitHub(t)
	dir := abx(t, "template", "install", "PDF-kit")
	if files, _ := os.ReadDir(dir); len(files) != 1 || dir != filepath.Join(os.Getenv("ABX_HOME"), "templates/ann/boxes/v2.1/pdf") {
		t.Errorf("%s has %v", dir, files)
	}
	if abx(t, "template", "install", "ann/boxes//pdf@v2.1") != dir || requests.Load() != 2 {
		t.Errorf("the download was not reused: %d requests", requests.Load())
	}
	contains(t, abx(t, "template", "info", "pdf"), "installed", "shell files code")
	if got := abx(t, "exec", newSandbox(t, "-T", "pdf"), "echo $KIT"); got != "pdf" {
		t.Errorf("got %q", got)
	}
	refused(t, exitFailure, "smoke/none", "conformance", "--template", "pdf", "--run", "smoke")
	if live := decode[[]any](t, abx(t, "list", "--json")); len(live) != 1 {
		t.Errorf("conformance left its sandbox: %v", live)
	}

	refused(t, exitFailure, "leaves its directory", "template", "install", "ann/escapes")
	refused(t, exitFailure, "rate limit", "template", "install", "other")
	refused(t, exitNotFound, "E2001", "template", "install", "ann/empty")
	refused(t, exitNotFound, "E2001", "template", "install", "ann/none")
	refused(t, exitUsage, "no tag", "template", "install", "ann/boxes@../x")
	refused(t, exitUsage, "--yes", "template", "delete", "pdf")
	contains(t, abx(t, "template", "list"), "pdf-kit", "built-in")
	abx(t, "template", "delete", "pdf", "--yes")
	refused(t, exitNotFound, "E2001", "template", "info", "pdf-kit")
	if left, _ := os.ReadDir(filepath.Join(os.Getenv("ABX_HOME"), "templates")); len(left) != 1 || strings.Contains(abx(t, "template", "list"), "installed") {
		t.Errorf("left: %v", left)
	}
}

func TestProviderCommands(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	contains(t, abx(t, "provider", "list"), "docker", "local", "snapshot")
	if facts := decode[providerFacts](t, abx(t, "provider", "info", "--json")); facts.Name != "local" || !facts.Default {
		t.Errorf("got %+v", facts)
	}
	refused(t, exitNotFound, "E8001", "provider", "info", "none")
	if found := decode[[]finding](t, abx(t, "provider", "doctor", "local", "--json")); len(found) != 3 || !found[1].OK {
		t.Errorf("got %+v", found)
	}
	contains(t, abx(t, "provider", "doctor"), "not tried: run `abx provider doctor docker`")
	t.Setenv("ABX_SERVER_BINARY", filepath.Join(t.TempDir(), "none"))
	refused(t, exitFailure, "Correct ABX_SERVER_BINARY", "provider", "doctor", "local")
}
