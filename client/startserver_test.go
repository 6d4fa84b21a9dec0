package client_test

import (
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

func TestStartServer(t *testing.T) {
	testbed.Need(t, "python3")
	ctx, direct := t.Context(), create(t, client.Spec{})
	must(must(direct.StartServer(ctx, client.ServerOptions{})).SystemInfo(ctx, nil))
	_, err := direct.StartServer(ctx, client.ServerOptions{Policy: []byte("preset: locked")})
	expectError(t, err, contract.ErrConflict, "9000")

	sb := behindGateway(t, direct)
	options := client.ServerOptions{Port: 9100, Commands: "commands.py", Policy: []byte("preset: locked"), Env: []string{"WORD=pong"}, Token: "own"}
	_, err = sb.StartServer(ctx, options)
	expectError(t, err, client.ErrConnection, "commands.py")

	const source = "import os\nfrom agent_sandbox.server import command\n@command\ndef ping(): return os.environ['WORD']"
	check(t, sb.Files().Write(ctx, "commands.py", strings.NewReader(source)))
	// With this PATH the image has no server, and one is copied in.
	options.Env = append(options.Env, "PATH=/usr/bin:/bin")
	must(sb.StartServer(ctx, options))
	check(t, sb.Close())

	server := must(direct.StartServer(ctx, client.ServerOptions{Port: 9100, Token: "own"}))
	var reply string
	if err := server.Call(ctx, "ping", nil, &reply); err != nil || reply != "pong" {
		t.Errorf("got %q, %v", reply, err)
	}
	_, err = server.Shell(ctx, &abxv1.ShellRequest{Command: "true"})
	expectError(t, err, client.ErrEndpointDisabled)
	err = must(direct.StartServer(ctx, client.ServerOptions{Port: 9100})).Call(ctx, "ping", nil, nil)
	expectError(t, err, client.ErrUnauthorized)
	if copied := sh(t, direct, "ls /tmp/.abx-*/"); !strings.Contains(copied, "abx-server") {
		t.Errorf("no server was copied: %q", copied)
	}
}

func TestStartServerWithABlankTokenIsNotOpen(t *testing.T) {
	ctx, sb := t.Context(), create(t, client.Spec{})
	must(must(sb.StartServer(ctx, client.ServerOptions{Port: 9100, Token: " \n"})).SystemInfo(ctx, nil))
	_, err := must(sb.StartServer(ctx, client.ServerOptions{Port: 9100, Token: "other"})).SystemInfo(ctx, nil)
	expectError(t, err, client.ErrUnauthorized)
}
