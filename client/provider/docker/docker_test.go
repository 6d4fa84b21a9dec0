package docker_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/container"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/docker"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/client/providertest"
	"github.com/agent-sandbox-go/abx/contract"
)

func TestProviderSuite(t *testing.T) {
	const gatewayEnv = "TEST_GATEWAY" // spares the suite's children a sandbox that they could not kill
	e := newEngine(t, docker.Options{})
	gateway, known := os.LookupEnv(gatewayEnv)
	if !known {
		gateway = e.gateway()
	}
	providertest.Run(t, must(docker.New(docker.Options{})), providertest.Options{Image: e.image, Host: gateway, ChildEnv: []string{gatewayEnv + "=" + gateway}})
}

func TestContainerIsConfined(t *testing.T) {
	t.Parallel()
	e := newEngine(t, docker.Options{})
	sb := e.create(client.Spec{Env: map[string]string{"API_KEY": "hush"}, Resources: client.Resources{MemoryMiB: 64, Processes: 100, CPUs: 0.5}})
	inspected := e.inspect(sb)
	published := 0
	for port, bindings := range inspected.NetworkSettings.Ports {
		for _, binding := range bindings {
			if published++; !binding.HostIP.IsLoopback() {
				t.Errorf("port %v is published on %v", port, binding.HostIP)
			}
		}
	}
	if limits := inspected.HostConfig; published != 1 || *limits.PidsLimit != 100 || limits.NanoCPUs != 5e8 || limits.Memory != 64<<20 {
		t.Errorf("%d ports are published, and the limits are %+v", published, limits.Resources)
	}
	if strings.Contains(strings.Join(inspected.Config.Env, " "), "hush") {
		t.Error("the sandbox's variables are in the container's configuration")
	}
	expectOutput(t, sb, `echo $(grep -E '^(CapBnd|NoNewPrivs)' /proc/self/status)`, "CapBnd: 00000000000004fb NoNewPrivs: 1")
	expectOutput(t, sb, `echo $(ls /.abx) $(agent-sandbox-server version)`, "abx-server agent-sandbox-server sudo "+contract.Version)
	expectOutput(t, sb, `env | grep -e ABX_LAUNCH -e ABX_SERVER; cat /proc/1/environ`, "")

	err := sb.Command(t.Context(), "dd", "if=/dev/zero", "of=/dev/null", "count=1", "bs=256M").Run()
	if exit, ok := errors.AsType[*client.ExitError](err); !ok || exit.Reason != "out of memory" {
		t.Errorf("past the memory limit: %v", err)
	}
	expectOutput(t, sb, "echo ok", "ok")
}

func TestImageKeepsItsUserAndDirectory(t *testing.T) {
	t.Parallel()
	const who = `echo $(id -u):$(id -g) $PWD $FROM_IMAGE $(stat -c %u /tmp/written)`
	for user, want := range map[string]string{"nobody": "65534:65534 /tmp yes 65534", "4321:8765": "4321:8765 /tmp yes 4321"} {
		e := newEngine(t, docker.Options{})
		image := e.derive("USER "+user, "WORKDIR /tmp", "ENV FROM_IMAGE=yes", `ENTRYPOINT ["/bin/false"]`)
		sb := e.create(client.Spec{Image: image})
		check(t, sb.Files().Write(t.Context(), "written", strings.NewReader("")))
		expectOutput(t, sb, who, want)
		expectOutput(t, sb, "id -u", "0", client.WithUser("root"))
	}
}

func TestSudoAndTheImagesHome(t *testing.T) {
	t.Parallel()
	e := newEngine(t, docker.Options{})
	image := e.derive("USER nobody", "ENV HOME=/tmp", "ENV OF_IMAGE=yes")
	sb := e.create(client.Spec{Image: image})
	expectOutput(t, sb, "echo $HOME; echo x | sudo tee /x; sudo sh -c 'echo $(id -u) $HOME $OF_IMAGE'; sudo sh -c 'exit 7'; echo $?", "/tmp\nx\n0 /root yes\n7")
	expectOutput(t, sb, "sudo -u '#33' sudo true 2>&1", "sudo: only the sandbox's own account, nobody, may use sudo")

	ctx, cancel := context.WithCancel(t.Context())
	cmd := sb.Command(ctx, "sudo", "sh", "-c", "env -i setsid sleep 600 & echo $!; wait")
	output := must(cmd.StdoutPipe())
	check(t, cmd.Start())
	var pid string
	must(fmt.Fscan(output, &pid))
	cancel()
	_ = cmd.Wait()
	expectOutput(t, sb, "cat /proc/"+pid+"/cmdline; echo gone", "gone")

	closed := e.create(client.Spec{Image: image, Policy: []byte("allow_root: false")})
	expectOutput(t, closed, "sudo id 2>&1", "sudo: the sandbox's policy forbids root (allow_root: false)")
}

func TestSnapshotKeepsTheUserAndNoSecret(t *testing.T) {
	t.Parallel()
	e := newEngine(t, docker.Options{})
	sb := e.create(client.Spec{User: "nobody", Workdir: "/srv/new", Env: map[string]string{"API_KEY": "hush"}})
	expectOutput(t, sb, "echo saved > file; cat file", "saved")
	check(t, sb.Pause(t.Context()))
	expectError(t, sb.SetLifetime(t.Context(), time.Hour), contract.ErrConflict, "paused")
	snapshot := must(sb.Snapshot(t.Context(), nil))
	t.Cleanup(func() { check(t, e.DeleteSnapshot(context.Background(), snapshot.ID)) })
	restored := e.create(client.Spec{Snapshot: snapshot.ID})
	expectOutput(t, restored, `echo $(id -u) $PWD $(cat file) $API_KEY`, "65534 /srv/new saved")
	expectError(t, e.DeleteSnapshot(t.Context(), snapshot.ID), contract.ErrConflict, "in use")
}

func TestExpiredContainersGo(t *testing.T) {
	t.Parallel()
	e := newEngine(t, docker.Options{})
	paused := e.create(client.Spec{})
	check(t, paused.Pause(t.Context()))
	// Moving the deadline first would race with the pause.
	must(e.api.ContainerRename(t.Context(), e.inspect(paused).ID, moby.ContainerRenameOptions{NewName: "abx-" + strings.TrimPrefix(paused.ID(), "docker:") + "-1"}))
	running := e.create(client.Spec{Lifetime: time.Second})
	if left := e.containers(paused.ID()); len(left) != 0 {
		t.Errorf("a create left a paused container past its deadline: %v", left[0].Names)
	}
	testbed.Eventually(t, "the container goes by itself", func() bool {
		time.Sleep(100 * time.Millisecond)
		return len(e.containers(running.ID())) == 0
	})
}

func TestALifetimeThatEndsDuringCreateIsNoFailure(t *testing.T) {
	t.Parallel()
	e := newEngine(t, docker.Options{Relay: true})
	sb := e.create(client.Spec{Lifetime: time.Millisecond})
	testbed.Eventually(t, "the container goes by itself", func() bool { return len(e.containers(sb.ID())) == 0 })
}

func TestSweepSparesOtherContainers(t *testing.T) {
	t.Parallel()
	e, id := newEngine(t, docker.Options{}), ids.New("")
	config := &container.Config{Image: e.image, Cmd: []string{"true"}, Labels: map[string]string{containers.IDLabel: id}}
	created := must(e.api.ContainerCreate(t.Context(), moby.ContainerCreateOptions{Name: "mine-" + id + "-1", Config: config}))
	expectError(t, e.Kill(t.Context(), id), client.ErrSandboxNotFound)
	must(e.api.ContainerRemove(t.Context(), created.ID, moby.ContainerRemoveOptions{}))
}

func TestFailedCreateSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	e := newEngine(t, docker.Options{})
	for words, c := range map[string]struct {
		spec client.Spec
		kind error
	}{
		`no user "nosuchuser"`: {client.Spec{User: "nosuchuser"}, client.ErrSandboxCreation},
		"work directory":       {client.Spec{Workdir: "/bin/sh/below"}, client.ErrSandboxCreation},
		"disk space":           {client.Spec{Resources: client.Resources{DiskMiB: 100}}, client.ErrFeatureNotSupported},
		"out of range":         {client.Spec{Resources: client.Resources{MemoryMiB: 1}}, client.ErrInvalidArgument},
		"/no/such":             {client.Spec{Mounts: []client.Mount{{Source: "/no/such", Target: "/mnt"}}}, client.ErrFileNotFound},
		"cannot mount":         {client.Spec{Mounts: []client.Mount{{Source: ".", Target: "/.abx/"}}}, client.ErrInvalidArgument},
	} {
		c.spec.RetryKey = rand.Text()
		_, err := e.try(c.spec)
		expectError(t, err, c.kind, words)
		if left := e.containers(ids.New(c.spec.RetryKey)); len(left) != 0 {
			t.Errorf("%s: %v is left", words, left[0].Names)
		}
	}
	_, err := newEngine(t, docker.Options{ServerBinary: "docker.go"}).try(client.Spec{})
	expectError(t, err, client.ErrConfig, "not a Linux program")
}

func TestCreateCancelledMidwayLeavesNothing(t *testing.T) {
	t.Parallel()
	e, key := newEngine(t, docker.Options{}), rand.Text()
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() {
		sb, err := e.Create(ctx, client.Spec{Image: e.image, RetryKey: key})
		if err == nil {
			<-ctx.Done() // it was quicker than we were, and has yet to be seen
			err = sb.Kill(ctx)
		}
		result <- err
	}()
	testbed.Eventually(t, "the container is made", func() bool { return len(e.containers(ids.New(key))) > 0 })
	cancel()
	if err := <-result; err != nil && !errors.Is(err, client.ErrCanceled) || len(e.containers(ids.New(key))) != 0 {
		t.Errorf("left %v: %v", e.containers(ids.New(key)), err)
	}
}

func TestRuntimeIsNeverIgnored(t *testing.T) {
	t.Parallel()
	e := newEngine(t, docker.Options{Runtime: "nosuchruntime"})
	_, err := e.try(client.Spec{})
	if e.isPodman() {
		expectError(t, err, client.ErrFeatureNotSupported, "nosuchruntime")
		return
	}
	expectError(t, err, client.ErrInvalidArgument, "nosuchruntime")
	e = newEngine(t, docker.Options{Runtime: "runc"})
	if got := e.inspect(e.create(client.Spec{})).HostConfig.Runtime; got != "runc" {
		t.Errorf("the runtime is %q", got)
	}
}

func TestRelay(t *testing.T) {
	t.Parallel()
	e := newEngine(t, docker.Options{Relay: true})
	sb := e.create(client.Spec{})
	if bindings := e.inspect(sb).HostConfig.PortBindings; len(bindings) != 0 {
		t.Errorf("published %v", bindings)
	}
	data := make([]byte, 8<<20)
	rand.Read(data)
	check(t, sb.Files().Write(t.Context(), "data", bytes.NewReader(data)))
	if !bytes.Equal(must(sb.Command(t.Context(), "cat", "data").Output()), data) {
		t.Error("the data changed on its way")
	}

	check(t, sb.Command(t.Context(), "nc", "-ll", "-p", "7000", "-e", "wc", "-c").Detach())
	check(t, sb.WaitForPort(t.Context(), 7000))
	conn := must(sb.Dial(t.Context(), 7000))
	defer conn.Close()
	must(conn.Write(data))
	check(t, conn.(interface{ CloseWrite() error }).CloseWrite())
	if reply, err := io.ReadAll(conn); string(reply) != "8388608\n" {
		t.Errorf("after a half-close the reply is %q: %v", reply, err)
	}
}

func TestEngineThatDoesNotAnswer(t *testing.T) {
	host := "unix://" + filepath.ToSlash(filepath.Join(t.TempDir(), "none.sock"))
	_, err := must(docker.New(docker.Options{Host: host})).Create(t.Context(), client.Spec{})
	expectError(t, err, client.ErrProvider, host, "DOCKER_HOST")
	_, err = docker.New(docker.Options{Host: "nonsense"})
	expectError(t, err, client.ErrConfig, "nonsense")
}
