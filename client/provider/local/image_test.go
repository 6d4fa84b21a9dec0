//go:build linux

package local_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/image"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// debianEnv names a tar of a Debian root with apt, pip and git.
const debianEnv = "ABX_TEST_DEBIAN"

// packagesEnv names an apt repository with PostgreSQL, nginx, Redis, OpenSSH and sudo for that root.
const packagesEnv = "ABX_TEST_PACKAGES"

// publish puts an image of one layer in a registry of the test's own.
func publish(t testing.TB, layer []byte, config v1.Config) string {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0)), registry.WithBlobHandler(registry.NewDiskBlobHandler(t.TempDir()))))
	t.Cleanup(server.Close)
	built, err := mutate.AppendLayers(empty.Image, static.NewLayer(layer, types.OCIUncompressedLayer))
	check(t, err)
	built, err = mutate.Config(built, config)
	check(t, err)
	tag, err := name.NewTag(server.Listener.Addr().String() + "/test:1")
	check(t, err)
	check(t, remote.Write(tag, built))
	return tag.String()
}

// smallImage has the given files, in which "->" begins a link, and mounts the host's programs.
func smallImage(t testing.TB, files map[string]string) client.Spec { return smallImageOf(t, "", files) }

// smallImageOf is smallImage with a USER.
func smallImageOf(t testing.TB, user string, files map[string]string) client.Spec {
	var spec client.Spec
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		if target, err := os.Readlink(dir); err == nil {
			files[dir] = "->" + target
		} else if _, err := os.Stat(dir); err == nil {
			spec.Mounts = append(spec.Mounts, client.Mount{Source: dir, Target: dir})
		}
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for path, content := range files {
		header := &tar.Header{Name: path, Mode: 0o644, Size: int64(len(content))}
		if target, isLink := strings.CutPrefix(content, "->"); isLink {
			header, content = &tar.Header{Name: path, Typeflag: tar.TypeSymlink, Linkname: target}, ""
		}
		check(t, archive.WriteHeader(header))
		_, _ = io.WriteString(archive, content)
	}
	check(t, archive.Close())
	spec.Image = publish(t, layer.Bytes(), v1.Config{Env: []string{"PATH=/usr/bin:/bin", "FROM=image", "BOTH=image"}, WorkingDir: "/app", User: user})
	return spec
}

func TestImageIsCopyOnWrite(t *testing.T) {
	h := newHost(t)
	spec := smallImage(t, map[string]string{"/app/edit": "1", "/app/delete": "1", "/var/old/file": "1", "/etc/passwd": "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh"})
	spec.Env = map[string]string{"BOTH": "spec"}
	a, b := h.create(spec), h.create(spec)
	a.expect("echo $(id -un) $PWD $FROM $BOTH; echo 2 >>edit; rm delete; rm -r /var/old; mkdir /opt /var/old; echo 3 >/etc/new", "user /app image spec")
	b.expect("ls | xargs; cat edit", "delete edit\n1")
	snapshot := a.snapshot()
	check(t, a.Kill(t.Context()))
	check(t, b.Kill(t.Context()))

	cache, err := image.OpenCache(h.home)
	check(t, err)
	prunes := func(want int, when string) {
		if removed, err := cache.Prune(); err != nil || len(removed) != want {
			t.Fatalf("%s, prune removed %v: %v", when, removed, err)
		}
	}
	prunes(0, "under a snapshot")
	restored := h.create(client.Spec{Snapshot: snapshot, Mounts: spec.Mounts})
	check(t, h.DeleteSnapshot(t.Context(), snapshot))
	fork := restored.fork(1)[0]
	check(t, restored.Kill(t.Context()))
	prunes(0, "under a sandbox")
	fork.expect("echo $FROM $(ls; ls /var/old; cat edit /etc/new)", "image edit 12 3")
	check(t, fork.Kill(t.Context()))
	prunes(1, "with no user")
}

func TestLinksInAnImageLeadNowhere(t *testing.T) {
	h, outside := newHost(t), t.TempDir()
	check(t, os.Chmod(outside, 0o777))
	check(t, os.WriteFile(outside+"/canary", []byte("safe"), 0o666))
	for _, planted := range []string{"/etc/passwd", "/etc", "/home", "/app", "/proc", "/dev", "/.abx", "/tmp"} {
		for _, target := range []string{outside, "/proc/self/fd/3/../../../../../../.." + outside} {
			// It may start or be refused.
			if sb, err := h.Create(t.Context(), smallImage(t, map[string]string{planted: "->" + target})); err == nil {
				box{sb, t}.refuses("cat "+planted+"/canary", "cat: ")
				check(t, sb.Kill(t.Context()))
			}
		}
	}
	entries, _ := os.ReadDir(outside)
	if content, _ := os.ReadFile(outside + "/canary"); len(entries) != 1 || string(content) != "safe" {
		t.Errorf("the host's directory now has %v, and the canary %q", entries, content)
	}
}

func TestDebianInstallsAndClones(t *testing.T) {
	if os.Getenv(secondRunEnv) != "" {
		t.Skip("the first run has done this")
	}
	root, err := os.ReadFile(os.Getenv(debianEnv))
	if err != nil {
		testbed.Missing(t, "this test needs %s, made by `mmdebstrap --variant=apt --include=python3-pip,git bookworm FILE.tar`", debianEnv)
	}
	packages, repositories := serve(t, hostA, nil, wheelIndex), serve(t, hostA, trustedCertificate(t), gitServer(t, "real-token"))
	unlisted := serve(t, hostB, nil, func(http.ResponseWriter, *http.Request) { t.Error("an unlisted host was reached") })
	sb := newHost(t).create(client.Spec{
		Image: publish(t, root, v1.Config{}), Network: client.Network{Allow: []string{hostA}},
		Secrets: []client.Secret{{Name: "GIT_TOKEN", Value: "real-token", Hosts: []string{hostA}}},
	})
	sb.run("pip install --break-system-packages --disable-pip-version-check --index-url " + packages + " greeting")
	sb.expect(`python3 -c 'import greeting; print(greeting.__file__[:15])'`, "/usr/local/lib/")
	sb.expect("git clone -q "+strings.Replace(repositories, "//", "//me:$GIT_TOKEN@", 1)+"/project; cat project/README", "cloned")
	sb.refuses("git clone -q "+unlisted+"/project other", "not on the sandbox's allow-list")

	// The package's script adds an account and gives it a file, as many do.
	sb.run(`mkdir -p deb/DEBIAN deb/opt; echo installed >deb/opt/file
		printf 'Package: sample\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: sample\n' >deb/DEBIAN/control
		printf '#!/bin/sh -e\nuseradd --system sample\nchown sample:adm /opt/file\n' >deb/DEBIAN/postinst; chmod 755 deb/DEBIAN/postinst
		dpkg-deb --build deb sample.deb
		(cat deb/DEBIAN/control; echo Filename: sample.deb; echo Size: $(wc -c <sample.deb); echo SHA256: $(sha256sum sample.deb | cut -c-64)) >Packages`)
	archive := t.TempDir()
	for _, name := range []string{"sample.deb", "Packages"} {
		content, err := sb.Files().Read(t.Context(), name)
		check(t, err)
		check(t, os.WriteFile(archive+"/"+name, content, 0o644))
	}
	sb.run(`rm -f /etc/apt/sources.list.d/*; echo "deb [trusted=yes] $ARCHIVE ./" >/etc/apt/sources.list; apt-get update; apt-get install -y sample`,
		asRoot, client.WithEnv("ARCHIVE="+serve(t, hostA, nil, http.FileServer(http.Dir(archive)).ServeHTTP)))
	sb.expect("cat /opt/file", "installed")
}

func wheelIndex(w http.ResponseWriter, r *http.Request) {
	if !strings.HasSuffix(r.URL.Path, ".whl") {
		fmt.Fprint(w, `<!DOCTYPE html><a href="/greeting-1-py3-none-any.whl">greeting</a>`)
		return
	}
	wheel := zip.NewWriter(w)
	defer wheel.Close()
	for path, content := range map[string]string{
		"greeting.py": "def main(): print('from pip')", "greeting-1.dist-info/entry_points.txt": "[console_scripts]\npip-greet = greeting:main\n",
		"greeting-1.dist-info/RECORD":   "",
		"greeting-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n",
		"greeting-1.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	} {
		if file, err := wheel.Create(path); err == nil {
			fmt.Fprint(file, content)
		}
	}
}

func gitServer(t *testing.T, token string) http.HandlerFunc {
	git, dir := testbed.Need(t, "git"), t.TempDir()
	prepare := exec.Command("sh", "-ec", "git init -q project; cd project; echo cloned >README; git add .; git -c user.name=t -c user.email=t@example.test commit -qm first")
	prepare.Dir, prepare.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	check(t, prepare.Run())
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}}
	return func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token {
			w.Header().Set("Www-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}
}
