//go:build linux

package interop

import (
	"bytes"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
)

const (
	modelKey   = "key-of-the-scripted-model"
	vaultToken = "token-in-the-vault"
	// slowCommand detaches one process. That one says when it is under way, since /proc hides it during its exec.
	slowCommand = "setsid sh -c 'touch started; tail -f /dev/null; echo late >late' >/dev/null 2>&1 & tail -f /dev/null"
)

// realAgent is a program from scripts/agents, and the settings that keep it from calling home.
type realAgent struct {
	runtime, model string
	files          map[string]string
	env            []string
	// usage is what a turn of two calls to the model counts as.
	usage int64
	// delegates and callsMCP say what the scripted model can get it to do.
	delegates, callsMCP bool
}

var realAgents = []realAgent{{
	runtime: "codex", model: "scripted", usage: 2 * (inputTokens + outputTokens), delegates: true, callsMCP: true,
	files: map[string]string{".codex/config.toml": "check_for_update_on_startup = false\n[analytics]\nenabled = false\n[feedback]\nenabled = false\n"},
}, {
	runtime: "opencode", model: "scripted", usage: inputTokens + outputTokens, delegates: true, callsMCP: true,
	env: []string{
		"OPENCODE_DISABLE_AUTOUPDATE=true", "OPENCODE_DISABLE_MODELS_FETCH=true", "OPENCODE_DISABLE_SHARE=true",
		`OPENCODE_CONFIG_CONTENT={"model": "mock/other", "enabled_providers": ["mock"], "provider": {"mock": {"npm": "@ai-sdk/openai-compatible",
		  "options": {"baseURL": "{env:OPENAI_BASE_URL}", "apiKey": "{env:OPENAI_API_KEY}"}, "models": {"scripted": {}, "other": {}}}}}`,
	},
}, {
	runtime: "qwen-code", model: "scripted", usage: 2 * (inputTokens + outputTokens),
	files: map[string]string{".qwen/settings.json": `{"privacy": {"usageStatisticsEnabled": false}, "telemetry": {"enabled": false}, "general": {"enableAutoUpdate": false}}`},
	env:   []string{"OPENAI_MODEL=other"},
}}

// start runs a server whose runtimes are the pinned ones, and a model for them.
func (a realAgent) start(t *testing.T) (*server, *model, string) {
	modules := must(filepath.Abs(repository + "/scripts/agents/node_modules"))
	if _, err := os.Stat(modules); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip("the real agents are not installed; `make interop` does that")
	}
	m := &model{}
	endpoint := httptest.NewServer(m)
	t.Cleanup(endpoint.Close)
	// No install script has run, so opencode's program is still in the package for this machine.
	native := modules + "/opencode-linux-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1) + "/bin"
	s := newServer(t, slices.Concat(a.env, []string{
		"PATH=" + native + ":" + modules + "/.bin:" + os.Getenv("PATH"), "ABX_AGENTS_DEFAULT=" + a.runtime,
		"OPENAI_API_KEY=" + modelKey, "OPENAI_BASE_URL=" + endpoint.URL + "/v1", "UNRELATED=of-the-server",
	})...)
	for name, content := range a.files {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(s.home, name)), 0o700))
		check(t, os.WriteFile(filepath.Join(s.home, name), []byte(content), 0o600))
	}
	return s, m, endpoint.URL
}

// survivors returns the processes that an agent of this server started, which all have its home.
func (s *server) survivors() (commands []string) {
	for _, dir := range must(filepath.Glob("/proc/[0-9]*")) {
		env, _ := os.ReadFile(dir + "/environ")
		if bytes.Contains(env, []byte("HOME="+s.home+"\x00")) && dir != fmt.Sprint("/proc/", s.process.Process.Pid) {
			command, _ := os.ReadFile(dir + "/cmdline")
			commands = append(commands, string(command))
		}
	}
	return commands
}

func (s *server) awaitSlowCommand(t *testing.T) {
	eventually(t, "the command to start", func() bool { return os.Remove(filepath.Join(s.workspace, "started")) == nil })
	if !slices.ContainsFunc(s.survivors(), func(command string) bool { return strings.Contains(command, "echo late") }) {
		t.Errorf("the command is not among %q, so its end would prove nothing", s.survivors())
	}
}

func TestRealAgents(t *testing.T) {
	t.Parallel()
	for _, a := range realAgents {
		t.Run(a.runtime, func(t *testing.T) {
			t.Parallel()
			s, m, endpoint := a.start(t)
			ctx, sessions := t.Context(), s.Beta.Agents.Sessions
			vault := must(s.Beta.Agents.Vaults.New(ctx, openai.BetaAgentVaultNewParams{}))
			must(s.Beta.Agents.Vaults.Credentials.New(ctx, vault.ID, openai.BetaAgentVaultCredentialNewParams{Name: "stub", Auth: openai.CredentialAuthCreateParamUnion{
				OfParamStaticBearer: &openai.CredentialAuthCreateParamStaticBearer{Token: vaultToken, McpServerURL: endpoint},
			}}))
			id := s.newSession(t, openai.BetaAgentSessionNewParams{VaultIDs: []string{vault.ID}, Agent: openai.BetaAgentSessionNewParamsAgent{
				Model: openai.String(a.model), Instructions: openai.String("Answer in haste."), Tools: []openai.AgentToolParamUnion{mcpTool(endpoint + "/mcp")},
			}})

			t.Log("It runs a command that writes a file.")
			first := s.run(t, id, "marker: Run `echo probe-$((6*7)) | tee out.txt; env; exit 3`", nil).completed(t)
			command := first.item(t, "command_execution")
			output := command.Output.OfString
			if !strings.HasPrefix(output, "probe-42") || !strings.Contains(command.Command, "tee out.txt") || command.ExitCode != 3 {
				t.Errorf("the command is %s", command.raw)
			}
			for _, secret := range []string{modelKey, vaultToken, token, "of-the-server"} {
				if strings.Contains(first.raw, secret) {
					t.Errorf("the events have %s", secret)
				}
			}
			equal(t, "whether the command saw the model's key", strings.Contains(output, "OPENAI_API_KEY=[redacted]"), a.runtime != "codex")
			equal(t, "the secrets that the command saw", strings.Count(output, "[redacted]"), strings.Count(output, "OPENAI_API_KEY="))
			equal(t, "the reasoning and the answer", first.item(t, "reasoning").Summary[0].Text+" "+first.text, thought+" done")
			equal(t, "the usage", first.Usage.TotalTokens, a.usage)
			equal(t, "whether the model was told its name and instructions", m.saw(`"scripted"`) && m.saw("Answer in haste."), true)
			artifacts := must(sessions.Artifacts.List(ctx, id, openai.BetaAgentSessionArtifactListParams{})).Data
			if len(artifacts) != 1 || artifacts[0].Path != "/workspace/out.txt" {
				t.Fatalf("the artifacts are %v", artifacts)
			}
			content := must(sessions.Artifacts.Content(ctx, id, artifacts[0].ID))
			equal(t, "the artifact", string(must(io.ReadAll(content.Body))), "probe-42\n")

			t.Log("It takes a second turn, which has the first in its history and not in its usage.")
			second := s.run(t, id, "marker: How many?", nil).completed(t)
			equal(t, "the answer", second.text, "I count 2.")
			equal(t, "the usage", second.Usage.TotalTokens, inputTokens+outputTokens)
			equal(t, "the items", len(second.items), 1)

			t.Log("It fails on a 401.")
			failed := s.run(t, id, "marker: Refuse me", nil)
			if failed.Status != "failed" || failed.Error.Code != "authentication_error" || !strings.Contains(failed.Error.Message, "Incorrect API key") {
				t.Errorf("the turn is %s", failed.RawJSON())
			}

			t.Log("It is cancelled, and nothing of it is left when that is reported.")
			cancelled := s.run(t, id, "marker: Run `"+slowCommand+"`", func(event openai.AgentSessionEventUnion) {
				switch event.Type {
				case "agent.session.turn.in_progress":
					s.awaitSlowCommand(t)
					check(t, sessions.Events.New(ctx, id, openai.BetaAgentSessionEventNewParams{Events: []openai.AgentSessionInputParamUnion{cancelEvent}}))
				case "agent.session.turn.cancelled":
					equal(t, "the survivors", fmt.Sprintf("%q", s.survivors()), "[]")
				}
			})
			equal(t, "the status", cancelled.Status, "cancelled")

			if a.callsMCP {
				t.Log("It calls an MCP server with the vault's token, which does not come back.")
				call := s.run(t, id, "marker: Ask the oracle", nil).completed(t).item(t, "mcp_call")
				if call.ServerLabel != "stub" || call.Name != "oracle" || !strings.Contains(call.raw, "42, said to [redacted]") {
					t.Errorf("the call is %s", call.raw)
				}
			}
			equal(t, "what the MCP server was sent", m.credentials(), "Bearer "+vaultToken)
			if a.runtime == "codex" {
				s.survivesAKill(t, id)
			}
			if a.delegates {
				s.delegates(t, id, a.runtime == "codex")
			}
			if strings.Contains(s.logged(), vaultToken) {
				t.Error("the log has the token")
			}
		})
	}
}

func (s *server) survivesAKill(t *testing.T, id string) {
	t.Log("The server is killed in a turn. The next one ends what is left, and goes on with the conversation.")
	ctx := t.Context()
	check(t, s.Beta.Agents.Sessions.Events.New(ctx, id, openai.BetaAgentSessionEventNewParams{}, option.WithJSONSet("input", "marker: Run `"+slowCommand+"`")))
	s.awaitSlowCommand(t)
	check(t, s.process.Process.Kill())
	_ = s.process.Wait()
	s.start(t)
	newest := must(s.Beta.Agents.Sessions.Turns.List(ctx, id, openai.BetaAgentSessionTurnListParams{})).Data[0]
	equal(t, "the turn that was running", string(newest.Status)+" "+string(newest.Error.Code), "failed sandbox_error")
	equal(t, "the survivors", fmt.Sprintf("%q", s.survivors()), "[]")
	equal(t, "the answer", s.run(t, id, "marker: How many?", nil).completed(t).text, "I count 7.")
}

func (s *server) delegates(t *testing.T, id string, showsTools bool) {
	t.Log("It starts a subagent.")
	ctx, subagents := t.Context(), s.Beta.Agents.Sessions.Subagents
	s.run(t, id, "marker: Delegate `echo from-the-helper`", nil).completed(t)
	found := must(subagents.List(ctx, id, openai.BetaAgentSessionSubagentListParams{})).Data
	if len(found) != 1 || len(found[0].Instructions) != 1 || !strings.Contains(found[0].Instructions[0].Text, "echo from-the-helper") {
		t.Fatalf("the subagents are %v", found)
	}
	turns := must(subagents.Turns.List(ctx, id, found[0].ID, openai.BetaAgentSessionSubagentTurnListParams{}))
	items := must(subagents.Items.List(ctx, id, found[0].ID, openai.BetaAgentSessionSubagentItemListParams{})).RawJSON()
	if len(turns.Data) != 1 || turns.Data[0].Status != "completed" || !strings.Contains(items, "done") || showsTools && !strings.Contains(items, `"output":"from-the-helper\n"`) {
		t.Errorf("the subagent has %s and %s", turns.RawJSON(), items)
	}
}

func TestCodexResponses(t *testing.T) {
	t.Parallel()
	s, m, _ := realAgents[0].start(t)
	ctx := t.Context()
	ask := func(input, previous string) *responses.Response {
		params := responses.ResponseNewParams{Model: "scripted", Instructions: openai.String("Mind " + input), Input: responses.ResponseNewParamsInputUnion{OfString: openai.String("marker: " + input)}}
		if params.Reasoning.Effort = "xhigh"; previous != "" {
			params.PreviousResponseID = openai.String(previous)
		}
		return must(s.Responses.New(ctx, params))
	}
	first := ask("one", "")
	second := ask("two", first.ID)
	equal(t, "the answers", first.OutputText()+" "+second.OutputText(), "I count 1. I count 2.")
	equal(t, "whether the model was told the effort and the new instructions", m.saw(`"xhigh"`) && m.saw("Mind two"), true)
	calls := m.calls.Load()
	must(s.Responses.Compact(ctx, responses.ResponseCompactParams{Model: "scripted", PreviousResponseID: openai.String(second.ID)}))
	equal(t, "the calls that the compaction made", m.calls.Load()-calls, 1)

	patched := ask("Run `apply_patch <<'END'\n*** Begin Patch\n*** Add File: new.txt\n+patched\n*** End Patch\nEND`", second.ID)
	equal(t, "the patched file", string(must(os.ReadFile(filepath.Join(s.workspace, "new.txt")))), "patched\n")
	if !strings.Contains(patched.RawJSON(), `"tool_name":"apply_patch"`) {
		t.Errorf("the patch shows as %s", patched.RawJSON())
	}
}

var cancelEvent = openai.AgentSessionInputParamUnion{OfParamAgentSessionInputCancel: &openai.AgentSessionInputParamAgentSessionInputCancel{}}

func mcpTool(url string) openai.AgentToolParamUnion {
	return openai.AgentToolParamUnion{OfParamMcp: &openai.AgentToolParamMcp{
		ServerLabel: "stub", Transport: openai.McpTransportParamUnion{OfParamHTTP: &openai.McpTransportParamHTTP{ServerURL: url}},
	}}
}
