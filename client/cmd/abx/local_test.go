//go:build linux

package main

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func TestPauseForkAndSnapshot(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	t.Cleanup(func() {
		var discarded bytes.Buffer
		run(context.Background(), []string{"kill", "--all", "--yes"}, nil, &discarded, &discarded)
	})
	id := newSandbox(t)
	abx(t, "exec", id, "echo saved >file")
	abx(t, "pause", id)
	contains(t, abx(t, "info", id), "paused", "CPU time", "Memory", "Disk")
	contains(t, abxWithInput(t, "", "exec", id, "true").stderr, "paused")
	abx(t, "resume", id)

	snapshot := abx(t, "snapshot", id, "-m", "step=1")
	contains(t, abx(t, "snapshot", "list"), snapshot, id, "step=1")
	copies := append(strings.Fields(abx(t, "fork", id, "--count", "2")), newSandbox(t, "--snapshot", snapshot))
	if len(copies) != 3 {
		t.Fatalf("got the ids %v", copies)
	}
	for _, other := range copies {
		contains(t, abx(t, "exec", other, "cat file; rm file"), "saved")
	}
	if got := abxWithInput(t, "", "snapshot", "delete", snapshot); got.status != exitUsage {
		t.Errorf("deleting without --yes: %+v", got)
	}
	abx(t, "snapshot", "delete", snapshot, "--yes")
	if left := decode[[]client.Snapshot](t, abx(t, "snapshot", "list", "--json")); len(left) != 0 {
		t.Errorf("left: %v", left)
	}
}

func TestConfinementFlags(t *testing.T) {
	testbed.Need(t, "curl")
	t.Setenv("MY_KEY", "hunter2")
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "reached") }))
	}()
	dir, fetch := t.TempDir(), "curl -s http://"+listener.Addr().String()

	id := newSandbox(t, "--mount", dir+":/rw:rw", "--mount", dir+":/ro", "--no-network", "--secret", "MY_KEY=a.test,b.test")
	contains(t, abx(t, "exec", id, "echo $MY_KEY >/rw/file; cat /ro/file; touch /ro/file 2>&1; "+fetch), "placeholder", "Read-only", "network is off")
	abx(t, "network", id, "--allow", "a.test,127.0.0.2")
	contains(t, abx(t, "exec", id, fetch), "reached")
	abx(t, "network", id, "--public")
	contains(t, abx(t, "exec", id, fetch), "loopback")

	for _, args := range [][]string{
		{"network", id}, {"create", "--mount", dir}, {"create", "--secret", "UNSET=hunter2"}, {"create", "--secret", "MY_KEY=hunter2/"},
	} {
		if got := abxWithInput(t, "", args...); got.status != exitUsage || strings.Contains(got.stderr, "hunter2") {
			t.Errorf("abx %q: %+v", args, got)
		}
	}
}

func TestExecInAnImageWithoutBash(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	busybox := orFail(os.ReadFile(testbed.Need(t, "busybox")))
	var layer bytes.Buffer
	archive, saved := tar.NewWriter(&layer), t.TempDir()+"/saved.tar"
	orFail(0, archive.WriteHeader(&tar.Header{Name: "bin/sh", Mode: 0o755, Size: int64(len(busybox))}))
	orFail(archive.Write(busybox))
	orFail(0, archive.Close())
	built := orFail(mutate.AppendLayers(empty.Image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer)))
	orFail(0, tarball.WriteToFile(saved, name.MustParseReference("test:1"), built))
	contains(t, abx(t, "exec", newSandbox(t, "--image", saved), "echo $0; sudo sh -c 'echo $USER'"), "/bin/sh\nroot")
}

func TestImageCommands(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	var layer bytes.Buffer
	archive, saved := tar.NewWriter(&layer), t.TempDir()+"/saved.tar"
	orFail(0, archive.WriteHeader(&tar.Header{Name: "from-the-image", Mode: 0o644}))
	orFail(0, archive.Close())
	built := orFail(mutate.AppendLayers(empty.Image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer)))
	if err := tarball.WriteToFile(saved, name.MustParseReference("test:1"), built); err != nil {
		t.Fatal(err)
	}
	contains(t, abx(t, "image", "pull", saved), saved)
	id := newSandbox(t, "--image", saved)
	contains(t, abx(t, "files", "list", id, "--path", "/"), "from-the-image")
	abx(t, "image", "prune", "--yes")
	contains(t, abx(t, "image", "list"), saved)
	abx(t, "kill", id)
	contains(t, abx(t, "image", "prune", "--yes"), saved)
	if got := abx(t, "image", "list", "--json"); got != "[]" {
		t.Errorf("left: %s", got)
	}
}

func TestOnDockerBuiltImageRunsLocally(t *testing.T) {
	base, docker := testbed.Image(t, testbed.DockerImageEnv), testbed.Need(t, "docker")
	t.Setenv("ABX_HOME", t.TempDir())
	const tag = "abx-test-local"
	build := exec.Command(docker, "build", "--tag", tag, "-")
	build.Env = append(os.Environ(), "DOCKER_BUILDKIT=0")
	build.Stdin = strings.NewReader("FROM " + base + "\nENV A=built\nWORKDIR /app\nRUN touch kept gone\nRUN rm gone\n")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	t.Cleanup(func() { _ = exec.Command(docker, "rmi", tag).Run() })
	if got := abx(t, "exec", newSandbox(t, "--image", "docker-daemon:"+tag), "echo $A $PWD $(ls)"); got != "built /app kept" {
		t.Errorf("got %q", got)
	}
}
