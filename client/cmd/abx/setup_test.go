package main

import (
	"io"
	"log"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/agent-sandbox-go/abx/client/internal/serverbin"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
)

func createExecKill(t *testing.T, provider, imageEnv string) {
	id := newSandbox(t, "--provider", provider, "--image", testbed.Image(t, imageEnv))
	got := abxWithInput(t, "input", "exec", id, "--", "sh", "-c", "cat; echo complaint >&2; exit 7")
	if want := (outcome{"input", "complaint\n", 7}); got != want || !strings.HasPrefix(id, provider+":") {
		t.Errorf("%s gave %+v", id, got)
	}
	contains(t, abx(t, "--provider", provider, "list"), id)
	abx(t, "kill", id)
	contains(t, abxWithInput(t, "", "exec", id, "--", "true").stderr, "[E2009]", id)
}

func TestOnDockerCreateExecKill(t *testing.T) { createExecKill(t, "docker", testbed.DockerImageEnv) }

func TestOnKubernetesCreateExecKill(t *testing.T) {
	createExecKill(t, "kubernetes", testbed.KubernetesImageEnv)
}

func TestSetupBuildsTheServerThatIsThenFound(t *testing.T) {
	home, goDir := t.TempDir(), onlyGo(t)
	t.Setenv("ABX_HOME", home)
	t.Setenv("ABX_SERVER_BINARY", "")
	t.Setenv("PATH", goDir)
	if _, err := serverbin.FindFor("", home, "riscv64"); err == nil || !strings.Contains(err.Error(), "abx provider setup --arch riscv64") {
		t.Errorf("without a server: %v", err)
	}
	built := abx(t, "provider", "setup")
	if found, err := serverbin.FindFor("", home, runtime.GOARCH); found != built {
		t.Errorf("built %s and found %s: %v", built, found, err)
	}
	contains(t, abxWithInput(t, "", "provider", "setup", "--arch", "../x").stderr, "no architecture")
	t.Setenv("PATH", "")
	contains(t, abxWithInput(t, "", "provider", "setup").stderr, "needs Go on PATH")
}

// onlyGo returns a directory that has the go command and no abx-server.
func onlyGo(t *testing.T) string {
	dir := t.TempDir()
	if err := os.Symlink(testbed.Need(t, "go"), dir+"/go"); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestSetupPushesTheInitImage(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository := strings.TrimPrefix(server.URL, "http://") + "/abx-init"
	pushed := abx(t, "provider", "setup", "--init-image", repository)
	if pushed != repository+":"+contract.Version {
		t.Fatalf("pushed %s", pushed)
	}
	tag, _ := name.NewTag(pushed)
	image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	if err != nil {
		t.Fatal(err)
	}
	if config, err := image.ConfigFile(); err != nil || config.Config.Entrypoint[0] != "/abx-server" || len(config.RootFS.DiffIDs) != 1 {
		t.Errorf("the image's configuration is %+v: %v", config, err)
	}
	contains(t, abxWithInput(t, "", "provider", "setup", "--init-image", "Not A Name").stderr, "not the name of an image")
	contains(t, abxWithInput(t, "", "provider", "setup", "--output", "file").stderr, "--output needs --init-image")
}
