//go:build linux

package templates_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract/agents"
)

// TestAgentTemplate tries the template's policy and variables in a local sandbox, with a
// scripted agent in place of the image and its codex.
func TestAgentTemplate(t *testing.T) {
	agent, err := template.Load("agent")
	check(t, err)
	programs := t.TempDir()
	build := exec.Command("../../scripts/build-for-test", "-o", programs,
		"github.com/agent-sandbox-go/abx/server/cmd/abx-server", "github.com/agent-sandbox-go/abx/server/internal/testbed/scriptedagent")
	build.Stderr = os.Stderr
	check(t, build.Run())
	t.Setenv("ABX_SERVER_BINARY", filepath.Join(programs, "abx-server"))
	t.Setenv("ABX_HOME", t.TempDir())
	t.Setenv("ABX_PROVIDER", "local")

	ctx := t.Context()
	agent.Env["ABX_AGENTS_CONFIG"] = `{"runtimes": {"codex": {"protocol": "acp", "command": ["/home/user/.agent"]}}}`
	sb, err := client.Create(ctx, client.Spec{Policy: agent.Policy, Env: agent.Env})
	check(t, err)
	defer sb.Kill(ctx)
	program, err := os.Open(filepath.Join(programs, "scriptedagent"))
	check(t, err)
	defer program.Close()
	check(t, sb.Files().Write(ctx, ".agent", program))
	check(t, sb.Command(ctx, "chmod", "+x", ".agent").Run())

	var session, said string
	for event, err := range sb.Server().AgentsSessionsCreateStream(ctx, &agents.SessionParams{Input: agents.Text("Run `id -un >who.txt`")}) {
		check(t, err)
		if session, said = event.SessionID, said+event.Delta; event.Type == agents.TurnFailed {
			t.Fatal(event.Turn.Error.Message)
		}
	}
	artifacts, err := sb.Server().AgentsArtifactsList(ctx, session, nil)
	check(t, err)
	if said != "done" || len(artifacts.Data) != 1 {
		t.Fatalf("the agent said %q, and made %v", said, artifacts.Data)
	}
	var who strings.Builder
	check(t, sb.Server().AgentsArtifactsContent(ctx, session, artifacts.Data[0].ID, &who))
	if traces, err := sb.Server().AgentsTracesList(ctx, session, nil); err != nil || len(traces.Data) != 1 || who.String() != "user\n" {
		t.Errorf("the agent ran as %q, with the traces %v, %v", &who, traces, err)
	}
}
