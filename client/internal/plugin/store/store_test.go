//go:build unix

package store_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/plugin/store"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
)

var check = testbed.Check

func manifestOf(id, field string) string {
	return fmt.Sprintf(`manifest_version = 1
provider = { id = %q, version = "1" }
compat.protocol = "epp/1"
runtime = { kind = "exec", command = ["./run"] }
features.supported = ["sandbox.lifecycle"]
config.fields.%s = {}
`, id, field)
}

func write(t *testing.T, dir string, files map[string]string) string {
	for name, content := range files {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755))
	}
	return dir
}

func pluginDir(t *testing.T) string {
	return write(t, t.TempDir(), map[string]string{"abx-provider.toml": manifestOf("mine", "key"), "run": "1"})
}

func install(t *testing.T, s store.Store, request store.Request) (*store.Plugin, error) {
	return s.Install(t.Context(), request, func(*store.Plugin, *store.Receipt) error { return nil })
}

func TestEveryChangeIsNoticed(t *testing.T) {
	for name, change := range map[string]func(dir string) error{
		"content":    func(dir string) error { return os.WriteFile(dir+"/run", []byte("2"), 0) },
		"mode":       func(dir string) error { return os.Chmod(dir+"/run", 0o600) },
		"a new file": func(dir string) error { return os.WriteFile(dir+"/os.py", nil, 0o600) },
		"a link":     func(dir string) error { return os.Symlink("run", dir+"/link") },
	} {
		p, err := install(t, store.At(t.TempDir()), store.Request{Source: pluginDir(t)})
		check(t, err)
		write(t, p.DataDir, map[string]string{"state": "its own"})
		check(t, errors.Join(p.Verify(), change(p.Dir)))
		if !errors.Is(p.Verify(), contract.ErrPluginIntegrity) {
			t.Errorf("%s went unnoticed", name)
		}
	}
}

func TestBadSourcesInstallNothing(t *testing.T) {
	s := store.At(t.TempDir())
	with := func(name, content string) string { return write(t, pluginDir(t), map[string]string{name: content}) }
	linked := pluginDir(t)
	check(t, os.Symlink("/etc/passwd", linked+"/link"))
	for _, row := range []struct {
		request store.Request
		kind    error
		says    string
	}{
		{store.Request{Source: linked}, contract.ErrPluginInstall, "is a link"},
		{store.Request{Source: with("data/x", "")}, contract.ErrPluginInstall, "its state"},
		{store.Request{Source: with("RUN", "")}, contract.ErrPluginInstall, "letter case"},
		{store.Request{Source: with("big", strings.Repeat("x", 10<<20+1))}, contract.ErrPluginInstall, "too large"},
		{store.Request{Source: t.TempDir()}, contract.ErrPluginManifest, "has no abx-provider.toml"},
		{store.Request{Source: pluginDir(t), Digest: "00"}, contract.ErrPluginIntegrity, "and not 00"},
		{store.Request{Source: "./missing/dir/x"}, contract.ErrPluginInstall, "neither a directory"},
		{store.Request{Source: "ext::sh -c id"}, contract.ErrPluginInstall, "neither a directory"},
		{store.Request{Source: "file:///nowhere"}, contract.ErrPluginTrust, "not a secure way"},
		{store.Request{Source: "https://ann:hunter2@git.invalid/x"}, contract.ErrPluginTrust, "credentials"},
		{store.Request{Source: "file:///nowhere", Ref: "--upload-pack=id", AllowInsecure: true}, contract.ErrInvalidArgument, "--ref"},
		{store.Request{Source: "registry:mine"}, contract.ErrConfig, "ABX_PROVIDER_REGISTRY"},
	} {
		_, err := install(t, s, row.request)
		testbed.ExpectError(t, err, row.kind, row.says)
		if strings.Contains(fmt.Sprint(err), "hunter2") || len(s.IDs()) > 0 {
			t.Errorf("%s: installed %v, with the error %v", row.says, s.IDs(), err)
		}
	}
}

func TestPluginsNeverShareASetting(t *testing.T) {
	s := store.At(t.TempDir())
	_, err := install(t, s, store.Request{Source: write(t, t.TempDir(), map[string]string{"abx-provider.toml": manifestOf("my-cloud", "key")})})
	check(t, err)
	_, err = install(t, s, store.Request{Source: write(t, t.TempDir(), map[string]string{"abx-provider.toml": manifestOf("my", "cloud_key")})})
	testbed.ExpectError(t, err, contract.ErrProviderConflict, "ABX_MY_CLOUD_KEY")
}

func TestGitSource(t *testing.T) {
	repository := write(t, t.TempDir(), map[string]string{
		"sub/abx-provider.toml": manifestOf("mine", "key"), "sub/run": "first\n", "sub/lib/é x": "", "sub/.gitattributes": "* text eol=crlf",
	})
	git := func(args ...string) string {
		output, err := exec.Command(testbed.Need(t, "git"), append([]string{"-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"}, args...)...).Output()
		check(t, err)
		return strings.TrimSpace(string(output))
	}
	commit := func() string {
		git("add", "--all")
		git("commit", "--message=a change")
		return git("rev-parse", "HEAD")
	}
	git("init")
	first := commit()
	write(t, repository, map[string]string{"sub/run": "second\n"})
	second := commit()

	s := store.At(t.TempDir())
	for ref, want := range map[string]string{first: "pinned first\n " + first, "": "unpinned second\n " + second} {
		p, err := install(t, s, store.Request{Source: "file://" + repository + "//sub", Ref: ref, AllowInsecure: true})
		check(t, err)
		content, err := os.ReadFile(p.Dir + "/run")
		if got := fmt.Sprintf("%s %s %s", p.Receipt.Trust, content, p.Receipt.Source.Commit); got != want || err != nil {
			t.Errorf("got %q, want %q: %v", got, want, err)
		}
	}
	check(t, os.Symlink("/etc", repository+"/sub/link"))
	commit()
	_, err := install(t, s, store.Request{Source: "file://" + repository, Subdir: "sub", AllowInsecure: true})
	testbed.ExpectError(t, err, contract.ErrPluginInstall, "is a link")
}

func archiveOf(t *testing.T, files map[string]string) []byte {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	for name, content := range files {
		check(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		_, err := archive.Write([]byte(content))
		check(t, err)
	}
	check(t, errors.Join(archive.Close(), zipped.Close()))
	return packed.Bytes()
}

func TestIndex(t *testing.T) {
	good := archiveOf(t, map[string]string{"mine-1/abx-provider.toml": manifestOf("mine", "key")})
	served := map[string][]byte{
		"/good.tgz": good, "/escape.tgz": archiveOf(t, map[string]string{"../escape": ""}),
		"/index.json": fmt.Appendf(nil, `{"providers": [{"id": "mine", "url": "good.tgz", "sha256": "%x"}, {"id": "other", "url": "good.tgz"},
			{"id": "changed", "url": "good.tgz", "sha256": "00"}, {"id": "escape", "url": "escape.tgz"}, {"id": "host", "url": "file:///etc"}]}`, sha256.Sum256(good)),
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(served[r.URL.Path]) }))
	defer server.Close()
	s := store.At(t.TempDir())
	fetch := func(id string) (*store.Plugin, error) {
		return install(t, s, store.Request{Source: "registry:" + id, Index: server.URL + "/index.json", AllowInsecure: true})
	}
	if p, err := fetch("mine"); err != nil || p.Receipt.Trust != store.Pinned {
		t.Fatalf("got %+v, %v", p, err)
	}
	for id, says := range map[string]string{"other": "leads to the plugin mine", "changed": "digest", "escape": "not a plain path", "host": "malformed URL", "none": "no plugin named"} {
		_, err := fetch(id)
		testbed.ExpectError(t, err, contract.ErrProvider, says)
	}

	beside := write(t, t.TempDir(), map[string]string{"index.json": "\ufeff" + `{"providers": [{"id": "mine", "url": "dir"}]}`, "dir/abx-provider.toml": manifestOf("mine", "key")})
	_, err := install(t, s, store.Request{Source: "registry:mine", Index: beside + "/index.json"})
	check(t, err)
}

func TestKilledUpdateLosesNothing(t *testing.T) {
	home := t.TempDir()
	s := store.At(home)
	p, err := install(t, s, store.Request{Source: pluginDir(t)})
	check(t, err)
	write(t, p.DataDir, map[string]string{"state": "its own"})
	check(t, os.Rename(p.Dir, home+"/providers/.trash/mine")) // as between an update's two renames
	p, err = install(t, s, store.Request{Source: pluginDir(t)})
	check(t, err)
	if kept, err := os.ReadFile(p.DataDir + "/state"); string(kept) != "its own" {
		t.Errorf("its data is %q: %v", kept, err)
	}
}
