package docker_test

import (
	"context"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/container"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/docker"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var check, expectError = testbed.Check, testbed.ExpectError

// engine is the one that the user has named for tests.
type engine struct {
	*client.Client
	t     testing.TB
	api   *moby.Client
	image string
}

func newEngine(t testing.TB, options docker.Options) engine {
	image := testbed.Image(t, testbed.DockerImageEnv)
	c := must(client.New(client.Options{Provider: must(docker.New(options))}))
	return engine{c, t, must(moby.New(moby.FromEnv)), image}
}

func (e engine) isPodman() bool {
	version := must(e.api.ServerVersion(e.t.Context(), moby.ServerVersionOptions{}))
	return strings.HasPrefix(version.Components[0].Name, "Podman")
}

// gateway returns the address at which containers reach this machine, or "" if the engine is in a VM.
func (e engine) gateway() string {
	for _, attached := range e.inspect(e.create(client.Spec{})).NetworkSettings.Networks {
		if listener, err := net.Listen("tcp", net.JoinHostPort(attached.Gateway.String(), "0")); err == nil {
			listener.Close()
			return attached.Gateway.String()
		}
	}
	return ""
}

func (e engine) try(spec client.Spec) (*client.Sandbox, error) {
	if spec.Image+spec.Snapshot == "" {
		spec.Image = e.image
	}
	sb, err := e.Create(e.t.Context(), spec)
	if err == nil {
		e.t.Cleanup(func() { check(e.t, sb.Kill(context.Background())) })
	}
	return sb, err
}

func (e engine) create(spec client.Spec) *client.Sandbox {
	e.t.Helper()
	sb, err := e.try(spec)
	check(e.t, err)
	return sb
}

// containers returns those of a sandbox in any state, without sweeping any.
func (e engine) containers(id string) []container.Summary {
	filters := moby.Filters{}.Add("label", containers.IDLabel+"="+strings.TrimPrefix(id, "docker:"))
	return must(e.api.ContainerList(e.t.Context(), moby.ContainerListOptions{All: true, Filters: filters})).Items
}

func (e engine) inspect(sb *client.Sandbox) container.InspectResponse {
	return must(e.api.ContainerInspect(e.t.Context(), e.containers(sb.ID())[0].ID, moby.ContainerInspectOptions{})).Container
}

// derive returns an image that is the test's with these Dockerfile instructions.
func (e engine) derive(changes ...string) string {
	ctx, name := e.t.Context(), "localhost/abx-test:"+ids.New("")
	created := must(e.api.ContainerCreate(ctx, moby.ContainerCreateOptions{Config: &container.Config{Image: e.image, Cmd: []string{"false"}}}))
	must(e.api.ContainerCommit(ctx, created.ID, moby.ContainerCommitOptions{Reference: name, Changes: changes, Config: &container.Config{}, NoPause: true}))
	must(e.api.ContainerRemove(ctx, created.ID, moby.ContainerRemoveOptions{}))
	e.t.Cleanup(func() { must(e.api.ImageRemove(context.Background(), name, moby.ImageRemoveOptions{})) })
	return name
}

// save writes the test's image to a file.
func (e engine) save(path string) {
	saved := must(e.api.ImageSave(e.t.Context(), []string{e.image}))
	defer saved.Close()
	check(e.t, os.WriteFile(path, must(io.ReadAll(saved)), 0o600))
}

func expectOutput(t testing.TB, sb *client.Sandbox, line, want string, options ...client.ShellOption) {
	t.Helper()
	result, err := sb.Shell(t.Context(), line, options...)
	if got := strings.TrimSpace(string(result.Stdout)); err != nil || got != want {
		t.Errorf("%s: got %q, want %q: %v %s", line, got, want, err, result.Stderr)
	}
}
