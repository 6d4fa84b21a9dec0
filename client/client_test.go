package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

func TestLifecycle(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	mine := client.Filter{Metadata: map[string]string{"test": t.Name()}}
	listed := func() (ids []string) {
		for info, err := range client.List(ctx, mine) {
			check(t, err)
			ids = append(ids, info.ID)
		}
		return ids
	}
	sb := create(t, client.Spec{Metadata: mine.Metadata, Workdir: "/tmp/work"})
	create(t, client.Spec{})
	if ids := listed(); len(ids) != 1 || ids[0] != sb.ID() || !strings.HasPrefix(sb.ID(), "local:") || sh(t, sb, "pwd") != "/tmp/work" {
		t.Fatalf("listed %v for %v", ids, sb)
	}
	before := must(sb.Info(ctx))
	check(t, sb.SetLifetime(ctx, time.Hour))
	if after := must(sb.Info(ctx)); after.State != provider.StateRunning || after.Deadline.Sub(before.Deadline) < 50*time.Minute {
		t.Errorf("from %+v to %+v", before, after)
	}
	check(t, must(client.Connect(ctx, " "+strings.ToUpper(strings.TrimPrefix(sb.ID(), "local:"))+"\r\n")).Close())

	check(t, sb.SetLifetime(ctx, time.Millisecond))
	testbed.Eventually(t, "it expires", func() bool { return len(listed()) == 0 })
	_, err := client.Connect(ctx, sb.ID())
	expectError(t, err, client.ErrSandboxNotFound)
	expectError(t, client.Kill(ctx, sb.ID()), client.ErrSandboxNotFound)
}

func TestKillWorksAfterItsContextEnded(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	sb := must(client.Create(ctx, client.Spec{}))
	cancel()
	check(t, sb.Kill(ctx))
	_, err := client.Connect(t.Context(), sb.ID())
	expectError(t, err, client.ErrSandboxNotFound)
}

func TestBadRequests(t *testing.T) {
	t.Parallel()
	for want, spec := range map[error]client.Spec{
		client.ErrInvalidArgument: {Lifetime: -time.Second},
		contract.ErrEnvInvalid:    {Env: map[string]string{"A=B": ""}},
		client.ErrPolicyInvalid:   {Policy: []byte("preset: lockd")},
	} {
		_, err := client.Create(t.Context(), spec)
		expectError(t, err, want)
	}
	for id, want := range map[string]error{"local:../x": client.ErrSandboxNotFound, "": client.ErrSandboxNotFound, "nowhere:abc": client.ErrProviderNotFound} {
		_, err := client.Connect(t.Context(), id)
		expectError(t, err, want)
	}
}

type wrongToken struct{ provider.Provider }

func (p wrongToken) Connect(ctx context.Context, id string) (*provider.Handle, error) {
	handle, err := p.Provider.Connect(ctx, id)
	if err == nil {
		handle.Token = "guess"
	}
	return handle, err
}

func localProvider() provider.Provider {
	return must(provider.Open("local", func(key string) string { return os.Getenv("ABX_" + strings.ToUpper(key)) }))
}

func TestWrongToken(t *testing.T) {
	t.Parallel()
	c := must(client.New(client.Options{Provider: wrongToken{localProvider()}}))
	sb := must(c.Connect(t.Context(), create(t, client.Spec{}).ID()))
	defer sb.Close()
	_, readErr := sb.Files().Read(t.Context(), "x")
	for _, err := range []error{sb.Command(t.Context(), "true").Run(), readErr, sb.Call(t.Context(), "x", nil, nil)} {
		expectError(t, err, client.ErrUnauthorized)
		if strings.Contains(fmt.Sprintf("%v %+v", err, sb), "guess") {
			t.Errorf("the token shows: %v", err)
		}
	}
	_, err := c.Connect(t.Context(), "docker:abc")
	expectError(t, err, contract.ErrProviderMismatch)
}

func TestPolicyAtCreate(t *testing.T) {
	t.Parallel()
	ctx, sb := t.Context(), create(t, client.Spec{Policy: []byte("preset: transfer-only")})
	expectError(t, sb.Command(ctx, "true").Run(), client.ErrEndpointDisabled, "transfer-only")
	check(t, sb.Files().Write(ctx, "f", strings.NewReader("x")))
	check(t, sb.Files().Download(ctx, "f", t.TempDir()+"/f"))

	sb = create(t, client.Spec{Policy: []byte("endpoints: {process_start: {enabled: false}}")})
	cmd := sb.Command(ctx, "sleep", "300")
	check(t, cmd.Start())
	if err := cmd.Detach(); !errors.Is(err, client.ErrEndpointDisabled) || running(t, sb, "sleep 300") != 0 {
		t.Errorf("detached against the policy: %v", err)
	}
	expectError(t, sb.Call(ctx, "hello", nil, nil), client.ErrCommandNotFound, "hello")
}

func TestImportsStayLight(t *testing.T) {
	t.Parallel()
	dependencies := string(must(exec.Command("go", "list", "-deps", ".").Output()))
	for _, heavy := range []string{"labstack/echo", "k8s.io", "moby/", "docker/", "modelcontextprotocol", "chromedp", "opentelemetry", "abx/server"} {
		if strings.Contains(dependencies, heavy) {
			t.Errorf("importing client links %s", heavy)
		}
	}
}

func TestCodeIsNoWayAroundAPolicyOnTheShell(t *testing.T) {
	t.Parallel()
	for policy, runs := range map[string]bool{
		"groups: [browser]": true,
		"endpoints: {shell: {limits: {timeout_seconds: 90}}}":                true,
		"groups: {process: false, dev_tools: true}":                          true,
		"{groups: {process: false}, endpoints: {code_run: {enabled: true}}}": true,
		"groups: {dev_tools: false}":                                         false,
		"groups: {process: false}":                                           false,
		"defaults: {enabled: false}":                                         false,
		"endpoints: {shell: {enabled: false}}":                               false,
		"endpoints: {shell: {params: {allow_commands: [ls]}}}":               false,
		"endpoints: {shell: {params: {deny_commands: [rm ...]}}}":            false,
	} {
		t.Run(policy, func(t *testing.T) {
			sb := create(t, client.Spec{Policy: []byte(policy)})
			run, err := sb.RunCode(t.Context(), client.Code{Language: "bash", Source: "echo ran"})
			if !runs {
				expectError(t, err, client.ErrEndpointDisabled)
			} else if string(run.Stdout) != "ran\n" {
				t.Errorf("got %q, %v", run.Stdout, err)
			}
		})
	}
}
