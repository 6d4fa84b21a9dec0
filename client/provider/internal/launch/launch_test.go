//go:build linux

package launch_test

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/launch"
	"github.com/agent-sandbox-go/abx/client/serverclient"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/control"
)

func TestMain(m *testing.M) { testbed.Main(m) }

var check = testbed.Check

// start runs the server unconfined, as a container provider does. wait returns its exit.
func start(t *testing.T, spec provider.Spec) (server controlclient.Client, wait func() error) {
	description, err := launch.Describe(spec)
	check(t, err)
	value, err := launch.EnvValue(description)
	check(t, err)
	cmd := exec.CommandContext(t.Context(), os.Getenv("ABX_SERVER_BINARY"), "--host", "127.0.0.1", "--port", "0", "--pty-port", "-1")
	cmd.Env, cmd.Dir = []string{control.LaunchEnv + "=" + value}, t.TempDir()
	log, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if _, after, found := strings.Cut(lines.Text(), "msg=listening address="); found {
			return controlclient.Client{Route: provider.Route{URL: "http://" + strings.Fields(after)[0]}, Token: description.GetToken()}, cmd.Wait
		}
	}
	t.Fatal("the server did not start")
	return server, nil
}

func TestServerObeysItsDescription(t *testing.T) {
	workdir := t.TempDir()
	server, wait := start(t, provider.Spec{
		Lifetime: time.Hour, Workdir: workdir, Env: map[string]string{"API_KEY": "given", "GUEST_TOKEN": "guest"},
		Policy: []byte(`auth: {tokens: [{id: guest, token_env: GUEST_TOKEN, scopes: ["*"]}]}`),
	})
	for _, token := range []string{server.Token, "guest"} {
		rest, err := serverclient.New(server.Route.URL, serverclient.Options{Token: token})
		check(t, err)
		reply, err := rest.Shell(t.Context(), &abxv1.ShellRequest{Command: `sh -c 'echo $PWD $API_KEY $GUEST_TOKEN $ABX_LAUNCH'`})
		if err != nil || string(reply.GetStdout()) != workdir+" given\n" {
			t.Errorf("a command printed %q: %v", reply.GetStdout(), err)
		}
	}

	guest := controlclient.Client{Route: server.Route, Token: "guest"}
	if _, err := guest.Dial(t.Context(), 1); !errors.Is(err, contract.ErrUnauthorized) || !errors.Is(guest.SetLifetime(t.Context(), time.Hour), contract.ErrUnauthorized) {
		t.Errorf("the policy's token was let into the control service: %v", err)
	}
	check(t, server.SetLifetime(t.Context(), 48*time.Hour))
	if deadline, err := server.Deadline(t.Context()); err != nil || time.Until(deadline) < 47*time.Hour {
		t.Errorf("the deadline is %v: %v", deadline, err)
	}
	_ = server.SetLifetime(t.Context(), time.Millisecond) // the reply races with the exit
	check(t, wait())
	if _, err := server.Deadline(t.Context()); !errors.Is(err, contract.ErrConnection) {
		t.Errorf("after the exit: %v", err)
	}
}

func TestTunnel(t *testing.T) {
	server, _ := start(t, provider.Spec{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.WriteString(conn, "first;")
			heard, _ := io.Copy(io.Discard, conn)
			_, _ = io.WriteString(conn, strconv.FormatInt(heard, 10))
		}
	}()
	conn, err := server.Dial(t.Context(), listener.Addr().(*net.TCPAddr).Port)
	check(t, err)
	defer conn.Close()
	_, err = conn.Write(make([]byte, 5_000_000))
	check(t, err)
	check(t, conn.(interface{ CloseWrite() error }).CloseWrite())
	if reply, err := io.ReadAll(conn); string(reply) != "first;5000000" {
		t.Errorf("after a half-close the reply is %q: %v", reply, err)
	}

	listener.Close()
	if _, err := server.Dial(t.Context(), listener.Addr().(*net.TCPAddr).Port); !errors.Is(err, contract.ErrConnection) || !strings.Contains(err.Error(), "Start a program") {
		t.Errorf("a closed port: %v", err)
	}
	if _, err := server.Dial(t.Context(), 70000); !errors.Is(err, contract.ErrInvalidArgument) {
		t.Errorf("no port at all: %v", err)
	}
}
