package main

import (
	"cmp"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/templatespec"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// awkwardText would break a Dockerfile that it was pasted into.
const awkwardText = "a \"b\" $HOME \\ 'c'\nRUN false"

func removeImage(t *testing.T, reference string) {
	t.Cleanup(func() { _ = exec.Command("docker", "rmi", "--force", reference).Run() })
}

func TestOnDockerGoTemplate(t *testing.T) {
	base := testbed.Image(t, testbed.DockerImageEnv)
	workspace, _ := filepath.Abs("../../../go.work")
	t.Setenv("GOWORK", workspace)
	t.Setenv("ABX_HOME", t.TempDir())
	dir := filepath.Join(t.TempDir(), "greeter")
	abx(t, "template", "init", dir)
	putFile(t, dir+"/template.yaml", fileText(dir+"/template.yaml")+`
env: {TEXT: "a \"b\" $HOME \\ 'c'\nRUN false"}
resources: {memory: 300}
server: {groups: {dev_tools: false}}
start_cmd: echo started >/tmp/draft; mv /tmp/draft /tmp/started
ready_cmd: test -e /tmp/started
`)
	refused(t, exitNotFound, "abx template build", "create", "--template", dir)
	image := abx(t, "template", "build", dir, "--build-arg", "BASE="+base)
	removeImage(t, image)

	works := func(flags ...string) string {
		t.Helper()
		id := newSandbox(t, flags...)
		if got := abx(t, "run", id, "hello") + "|" + abx(t, "exec", id, `echo "$TEXT|$PWD"; cat /tmp/started`); got != "Hello, world!|"+awkwardText+"|/app\nstarted" {
			t.Errorf("%q: got %q", flags, got)
		}
		if info := decode[client.Info](t, abx(t, "info", id, "--json")); info.Resources.MemoryMiB != 300 {
			t.Errorf("%q: got %+v", flags, info)
		}
		contains(t, abx(t, "conformance", id, "-v", "--run", "^smoke/|^refused/code_run"), "2 passed, 0 failed")
		return id
	}
	for _, providerName := range []string{"docker", "local"} {
		id := works("--provider", providerName, "--template", "greeter")
		t.Log(providerName, abx(t, "conformance", id, "--require", "core,commands,file_ops,process,terminal,system"))
	}
	works("--provider", "docker", "--image", image)
	contains(t, abx(t, "conformance", "--provider", "docker", "--image", image, "--run", "^smoke/"), "1 passed")

	hub := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer hub.Close()
	prefix := hub.Listener.Addr().String() + "/team"
	pushed := abx(t, "template", "deploy", dir, "--build-arg", "BASE="+base, "--registry", prefix, "--alias", "hi")
	removeImage(t, pushed)
	contains(t, abx(t, "template", "info", "hi"), "deployed", prefix+"/greeter@sha256:")
	works("--provider", "docker", "--template", "hi")
	contains(t, abx(t, "template", "push", image, "--registry", prefix, "--acr-repo", "copy"), prefix+"/copy@sha256:")
	abx(t, "template", "push", "greeter", "--registry", prefix, "--acr-repo", "named")
	removeImage(t, prefix+"/named:0.1.0")
	named, _ := name.NewRepository(prefix + "/named")
	if tags, err := remote.List(named); !slices.Equal(tags, []string{"0.1.0"}) {
		t.Errorf("a template was pushed with the tags %q: %v", tags, err)
	}

	t.Setenv("ABX_HOME", t.TempDir()) // as on another machine
	works("--provider", "local", "--image", pushed)
	if drafts, _ := exec.Command("docker", "images", "--quiet", "abx-draft").Output(); len(drafts) > 0 {
		t.Errorf("left: %s", drafts)
	}
}

func TestOnDockerPythonTemplate(t *testing.T) {
	testbed.Image(t, testbed.DockerImageEnv)
	root := os.Getenv("ABX_TEST_DEBIAN")
	if root == "" {
		testbed.Missing(t, "set ABX_TEST_DEBIAN to a tar of a Debian root with python3")
	}
	const base = "abx-test-debian"
	if output, err := exec.Command("docker", "import", root, base).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	removeImage(t, base)
	t.Setenv("ABX_HOME", t.TempDir())
	t.Setenv("ABX_PROVIDER", "docker")
	dir := filepath.Join(t.TempDir(), "snake")
	abx(t, "template", "init", dir, "-t", "python")
	putFile(t, dir+"/template.yaml", fileText(dir+"/template.yaml")+"user: nobody\n")
	removeImage(t, abx(t, "template", "build", dir, "--build-arg", "BASE="+base))
	id := newSandbox(t, "--template", "snake")
	if got := abx(t, "run", id, "hello", "-a", "name=Py") + abx(t, "exec", id, "id -un"); got != "Hello, Py!nobody" {
		t.Errorf("got %q", got)
	}
	t.Log(abx(t, "conformance", "--template", "snake", "--require", "commands,file_ops,process,dev_tools"))

	putFile(t, dir+"/Dockerfile", strings.Replace(fileText(dir+"/Dockerfile"), "COPY . .", "COPY missing-file .", 1))
	refused(t, exitFailure, "missing-file", "template", "build", dir, "--build-arg", "BASE="+base, "--quiet")
}

func TestOnDockerBuildUsesTheProvidersEngine(t *testing.T) {
	base, dir := testbed.Image(t, testbed.DockerImageEnv), filepath.Join(t.TempDir(), "plain")
	removeImage(t, "abx-template/plain:0.1.0")
	t.Setenv("ABX_HOME", t.TempDir())
	t.Setenv("ABX_DOCKER_HOST", cmp.Or(os.Getenv("DOCKER_HOST"), "unix:///var/run/docker.sock"))
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(t.TempDir(), "none"))
	abx(t, "template", "init", dir, "-t", "minimal")
	abx(t, "template", "build", dir, "--build-arg", "BASE="+base, "--platform", "linux/"+runtime.GOARCH)
	abx(t, "exec", newSandbox(t, "--provider", "docker", "--template", "plain"), "--", "true")
}

func TestOnDockerBuildNeverGivesAnotherPlatform(t *testing.T) {
	base, dir := testbed.Image(t, testbed.DockerImageEnv), filepath.Join(t.TempDir(), "foreign")
	t.Setenv("ABX_HOME", t.TempDir())
	abx(t, "template", "init", dir, "-t", "minimal")
	// Either the base lacks that platform, or this machine has no server for it.
	got := abxWithInput(t, "", "template", "build", dir, "--build-arg", "BASE="+base, "--platform", "linux/s390x", "--quiet")
	if contains(t, got.stderr, "s390x"); got.status == 0 {
		t.Errorf("got %+v", got)
	}
}

func TestSmokeListOfAClustersImageComesFromItsRegistry(t *testing.T) {
	t.Parallel()
	hub := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer hub.Close()
	want := template.New("greeter")
	want.Smoke = []template.Smoke{{Command: "hello"}}
	label, _ := templatespec.Label(want)
	image, _ := mutate.Config(empty.Image, v1.Config{Labels: map[string]string{control.TemplateLabel: label}})
	tag, _ := name.NewTag(hub.Listener.Addr().String() + "/greeter:1")
	if err := remote.Write(tag, image); err != nil {
		t.Fatal(err)
	}
	r := conformanceRun{app: &app{stderr: t.Output()}}
	if got, err := r.templateOf(t.Context(), "kubernetes", client.Info{Image: tag.String()}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v: %v", got, err)
	}
}
