package client_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract/control"
)

func TestCommandsFileRestrictsItsSandbox(t *testing.T) {
	testbed.Need(t, "python3")
	for restrict, policy := range map[string]string{
		"SandboxServer(policy={'groups': {'process': False}}).serve()": "",
		"start(policy={'groups': {'process': False}})":                 "endpoints: {group:process: {enabled: false}}",
		"default_table().disable_group('process')":                     "",
	} {
		dir, ctx := t.TempDir(), t.Context()
		source := "from agent_sandbox.server import *\n@command\ndef ping(): return 'pong'\n" + restrict
		check(t, os.WriteFile(filepath.Join(dir, "commands.py"), []byte(source), 0o644))
		sb := create(t, client.Spec{
			Policy: []byte(policy),
			Mounts: []client.Mount{{Source: dir, Target: "/mnt/app"}}, Env: map[string]string{control.CommandsEnv: "/mnt/app/commands.py"},
		})
		var reply string
		if err := sb.Call(ctx, "ping", nil, &reply); err != nil || reply != "pong" {
			t.Errorf("%s: %q, %v", restrict, reply, err)
		}
		_, err := sb.Shell(ctx, "true")
		expectError(t, err, client.ErrEndpointDisabled)
		// A cell could start any program, so it goes with the shell.
		_, err = sb.RunCode(ctx, client.Code{Source: "1"})
		expectError(t, err, client.ErrEndpointDisabled)
	}
}
