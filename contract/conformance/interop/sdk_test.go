//go:build linux

package interop

import (
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/param"
	"github.com/openai/openai-go/v3/packages/respjson"
	"github.com/openai/openai-go/v3/responses"
	"github.com/openai/openai-go/v3/webhooks"
)

// sdk calls a server whose agent is the scripted one.
type sdk struct {
	*server
	t *testing.T
}

// misfits has what the SDK missed in replies, or could not read. Only one test adds to it.
var misfits = map[string]bool{}

// whole checks that a reply has each field that the SDK requires, and none of the wrong type.
func whole[T any](reply T, err error) T {
	for _, fault := range faults(reflect.TypeFor[T]().String(), reflect.ValueOf(must(reply, err))) {
		misfits[fault] = true
	}
	return reply
}

func faults(path string, value reflect.Value) (found []string) {
	switch value = reflect.Indirect(value); value.Kind() {
	case reflect.Slice:
		for i := range value.Len() {
			found = append(found, faults(path+"[]", value.Index(i))...)
		}
	case reflect.Struct:
		// A union is judged as the variant that it holds.
		if variant := value.MethodByName("AsAny"); variant.IsValid() {
			return faults(path, variant.Call(nil)[0].Elem())
		}
		metadata := value.FieldByName("JSON")
		for field, member := range value.Fields() {
			if !metadata.IsValid() || !metadata.FieldByName(field.Name).IsValid() || strings.Contains(field.Tag.Get("json"), "inline") {
				continue
			}
			switch state := metadata.FieldByName(field.Name).Interface().(respjson.Field); {
			case state.Valid():
				found = append(found, faults(path+"."+field.Name, member)...)
			case state.Raw() == respjson.Omitted && strings.Contains(field.Tag.Get("api"), "required"):
				found = append(found, path+"."+field.Name+" is missing")
			case state.Raw() != respjson.Omitted && state.Raw() != respjson.Null:
				found = append(found, path+"."+field.Name+" cannot be "+state.Raw())
			}
		}
	}
	return found
}

func TestSDKCallsEveryRoute(t *testing.T) {
	t.Parallel()
	s := sdk{newServer(t, fmt.Sprintf(`ABX_AGENTS_CONFIG={"default": "scripted", "runtimes": {"scripted": {"command": [%q], "compact_prompt": "/compact"}}}`,
		filepath.Join(os.Getenv(programsEnv), "scriptedagent"))), t}
	s.webhooks()
	s.vaults()
	s.sessions(s.agents(), s.environments())
	s.responses()
	s.socket()
	for _, misfit := range slices.Sorted(maps.Keys(misfits)) {
		t.Error(misfit)
	}

	// The audit log says which endpoints were reached.
	var capabilities struct {
		Endpoints map[string]struct{ Group string }
	}
	check(t, s.Get(t.Context(), "../capabilities", nil, &capabilities))
	equal(t, "the endpoints", len(capabilities.Endpoints), 118)
	eventually(t, "the last audit line", func() bool {
		return strings.Contains(s.logged(), `"capabilities"`) && strings.Contains(s.logged(), `"agents_responses_connect"`)
	})
	maps.DeleteFunc(capabilities.Endpoints, func(id string, e struct{ Group string }) bool {
		return e.Group != "agents" || strings.Contains(s.logged(), `"endpoint":"`+id+`"`)
	})
	equal(t, "the routes that were not called, for which the SDK has no method", strings.Join(slices.Sorted(maps.Keys(capabilities.Endpoints)), " "),
		"agents_cannot_executor_channel agents_cannot_executor_registration agents_runtimes_list")
}

func (s sdk) agents() (id string) {
	t, ctx, agents := s.t, s.t.Context(), s.Beta.Agents
	params := openai.BetaAgentNewParams{
		Model: "scripted", Name: openai.String("a"), Instructions: openai.String("Be brief."), ServiceTier: "auto",
		Tools: []openai.PersistedAgentToolParamUnion{{OfParamMcp: &openai.PersistedAgentToolParamMcp{
			ServerLabel: "docs", Transport: openai.PersistedMcpTransportParamUnion{OfParamHTTP: &openai.PersistedMcpTransportParamHTTP{
				ServerURL: "https://docs.invalid/mcp", Headers: map[string]string{"X-Key": "private"},
			}},
		}}},
	}
	agent, spare := whole(agents.New(ctx, params)), whole(agents.New(ctx, params))
	equal(t, "a header", agent.Tools[0].Transport.Headers["X-Key"], "***")
	equal(t, "the label", strings.Contains(agent.JSON.ExtraFields["x_agent_sandbox"].Raw(), `"local":true`), true)
	whole(agents.Update(ctx, agent.ID, openai.BetaAgentUpdateParams{Name: param.Null[string]()}))
	changed := whole(agents.Get(ctx, agent.ID))
	equal(t, "the name and the instructions", changed.JSON.Name.Raw()+" "+changed.Instructions, "null Be brief.")
	var listed []string
	for pages := agents.ListAutoPaging(ctx, openai.BetaAgentListParams{Limit: openai.Int(1)}); pages.Next(); {
		listed = append(listed, pages.Current().ID)
	}
	equal(t, "the agents", strings.Join(listed, " "), spare.ID+" "+agent.ID)
	equal(t, "deleted", whole(agents.Delete(ctx, spare.ID)).Deleted, true)
	_, err := agents.Get(ctx, spare.ID)
	refused(t, err, 404, "resource_not_found")

	equal(t, "the first model", whole(s.Models.List(ctx)).Data[0].ID, agent.ID)
	equal(t, "a model's owner", whole(s.Models.Get(ctx, "scripted")).OwnedBy, "agent-sandbox-local")
	_, err = s.Models.Delete(ctx, "scripted")
	refused(t, err, 404, "agents.not_implemented_locally")
	return agent.ID
}

func (s sdk) vaults() {
	t, ctx, vaults := s.t, s.t.Context(), s.Beta.Agents.Vaults
	vault := whole(vaults.New(ctx, openai.BetaAgentVaultNewParams{Name: openai.String("a")}))
	whole(vaults.New(ctx, openai.BetaAgentVaultNewParams{}))
	whole(vaults.Update(ctx, vault.ID, openai.BetaAgentVaultUpdateParams{Metadata: map[string]string{"team": "x"}}))
	equal(t, "the name", whole(vaults.Get(ctx, vault.ID)).Name, "a")
	equal(t, "the team's vaults", len(whole(vaults.List(ctx, openai.BetaAgentVaultListParams{
		Metadata: map[string]string{"team": "x"}, Status: openai.VaultStatusFilterUnionParam{OfArrayOfStatuses: []openai.VaultStatus{"archived", "active"}},
	})).Data), 1)

	credential := whole(vaults.Credentials.New(ctx, vault.ID, openai.BetaAgentVaultCredentialNewParams{Name: "c", Auth: openai.CredentialAuthCreateParamUnion{
		OfParamMcpOAuth: &openai.CredentialAuthCreateParamMcpOAuth{AccessToken: vaultToken, McpServerURL: "https://docs.invalid", ExpiresAt: openai.String("2040-01-01T00:00:00Z")},
	}}))
	equal(t, "the expiry", whole(vaults.Credentials.Get(ctx, vault.ID, credential.ID)).Auth.ExpiresAt, "2040-01-01T00:00:00Z")
	whole(vaults.Credentials.Update(ctx, vault.ID, credential.ID, openai.BetaAgentVaultCredentialUpdateParams{Auth: openai.CredentialAuthRotateParamUnion{
		OfParamMcpOAuth: &openai.CredentialAuthRotateParamMcpOAuth{AccessToken: openai.String(vaultToken + "-2")},
	}}))
	equal(t, "the expiry of a new token", whole(vaults.Credentials.List(ctx, vault.ID, openai.BetaAgentVaultCredentialListParams{})).Data[0].Auth.ExpiresAt, "")
	equal(t, "deleted", whole(vaults.Credentials.Delete(ctx, vault.ID, credential.ID)).Deleted && whole(vaults.Delete(ctx, vault.ID)).Deleted, true)
}

func (s sdk) environments() (id string) {
	t, ctx, environments := s.t, s.t.Context(), s.Beta.Agents.Environments
	inline := func(path, content string) openai.HostedEnvironmentFileParamUnion {
		return openai.HostedEnvironmentFileParamUnion{OfParamInline: &openai.HostedEnvironmentFileParamInline{Path: path, Data: base64.StdEncoding.EncodeToString([]byte(content))}}
	}
	upload := whole(s.Files.New(ctx, openai.FileNewParams{File: openai.File(strings.NewReader("uploaded "), "u.txt", "text/plain"), Purpose: "user_data"}))
	template := whole(environments.Templates.New(ctx, openai.BetaAgentEnvironmentTemplateNewParams{
		Env: map[string]string{"GREETING": "hello"}, Files: []openai.HostedEnvironmentFileParamUnion{inline("/workspace/a.txt", "templated ")},
	}))
	whole(environments.Templates.Update(ctx, template.ID, openai.BetaAgentEnvironmentTemplateUpdateParams{Name: openai.String("t")}))
	equal(t, "the template's file", whole(environments.Templates.Get(ctx, template.ID)).Files[0].SizeBytes, 10)
	equal(t, "the template's name", whole(environments.Templates.List(ctx, openai.BetaAgentEnvironmentTemplateListParams{})).Data[0].Name, "t")

	environment := whole(environments.New(ctx, openai.BetaAgentEnvironmentNewParams{Environment: openai.BetaAgentEnvironmentNewParamsEnvironment{
		EnvironmentTemplateID: openai.String(template.ID),
		Files:                 []openai.HostedEnvironmentFileParamUnion{{OfParamFileID: &openai.HostedEnvironmentFileParamFileID{Path: "/workspace/b.txt", FileID: upload.ID}}},
	}}))
	equal(t, "deleted", whole(environments.Templates.Delete(ctx, template.ID)).Deleted, true)
	equal(t, "the status", whole(environments.Get(ctx, environment.ID)).Status, "ready")
	equal(t, "the environments", len(whole(environments.List(ctx, openai.BetaAgentEnvironmentListParams{})).Data), 1)
	whole(environments.Files.New(ctx, environment.ID, openai.BetaAgentEnvironmentFileNewParams{HostedEnvironmentFileParam: inline("/workspace/c.txt", "added ")}))
	whole(environments.Files.List(ctx, environment.ID, openai.BetaAgentEnvironmentFileListParams{}))
	var paths []string
	for pages := environments.Files.ListAutoPaging(ctx, environment.ID, openai.BetaAgentEnvironmentFileListParams{Limit: openai.Int(2), Order: "asc"}); pages.Next(); {
		paths = append(paths, pages.Current().Path)
	}
	equal(t, "the files", strings.Join(paths, " "), "/workspace/a.txt /workspace/b.txt /workspace/c.txt")
	return environment.ID
}

func (s sdk) sessions(agentID, environmentID string) {
	t, ctx, sessions := s.t, s.t.Context(), s.Beta.Agents.Sessions
	stream := sessions.NewStreaming(ctx, openai.BetaAgentSessionNewParams{
		AgentID: openai.String(agentID), Agent: openai.BetaAgentSessionNewParamsAgent{Instructions: openai.String("Be thorough.")},
		Environment: openai.EnvironmentParamUnion{OfParamOpenAIHosted: &openai.EnvironmentParamOpenAIHosted{EnvironmentID: openai.String(environmentID)}},
		Input:       openai.BetaAgentSessionNewParamsInputUnion{OfString: openai.String("Run `(cat ?.txt; echo $GREETING) | tee all`")},
	})
	var id, output string
	for stream.Next() {
		event := whole(stream.Current(), nil)
		if id == "" {
			equal(t, "the first event", event.Type+" "+event.Session.Agent.Instructions, "agent.session.created Be thorough.")
			id = event.Session.ID
		}
		if event.Type == "agent.output.command_execution_output.delta" {
			output += event.Delta
		}
	}
	check(t, stream.Err())
	equal(t, "the output", output, "templated uploaded added hello\n")
	for _, input := range []string{"Count `3`", "Delegate `echo helped`", "Fail `429 `"} {
		s.run(t, id, input, func(event openai.AgentSessionEventUnion) { whole(event, nil) })
	}
	check(t, sessions.Events.New(ctx, id, openai.BetaAgentSessionEventNewParams{Events: []openai.AgentSessionInputParamUnion{cancelEvent}}))

	whole(sessions.Update(ctx, id, openai.BetaAgentSessionUpdateParams{Metadata: map[string]string{"k": "v"}}))
	equal(t, "the usage", whole(sessions.Get(ctx, id)).Usage.TotalTokens, 330)
	s.newSession(t, openai.BetaAgentSessionNewParams{})
	equal(t, "the agent's sessions", len(whole(sessions.List(ctx, openai.BetaAgentSessionListParams{AgentID: openai.String(agentID)})).Data), 1)
	turns := whole(sessions.Turns.List(ctx, id, openai.BetaAgentSessionTurnListParams{Order: "asc"})).Data
	equal(t, "the last turn's error", whole(sessions.Turns.Get(ctx, id, turns[3].ID)).Error.Code, "rate_limit_exceeded")
	equal(t, "the items", len(whole(sessions.Items.List(ctx, id, openai.BetaAgentSessionItemListParams{})).Data), 6)
	counted := whole(sessions.Turns.Items.List(ctx, id, turns[1].ID, openai.BetaAgentSessionTurnItemListParams{})).Data
	equal(t, "what was counted", counted[1].AsReasoning().Summary[0].Text+" "+counted[0].AsMessage().Content[0].Text, "Let me count. 1 2 3 ")
	equal(t, "the traces", len(whole(sessions.Traces.List(ctx, id, openai.BetaAgentSessionTraceListParams{})).Data), 4)

	artifact := whole(sessions.Artifacts.List(ctx, id, openai.BetaAgentSessionArtifactListParams{EnvironmentID: openai.String(environmentID)})).Data[0]
	equal(t, "the artifact", whole(sessions.Artifacts.Get(ctx, id, artifact.ID)).Path, "/workspace/all")
	equal(t, "its content", string(must(io.ReadAll(must(sessions.Artifacts.Content(ctx, id, artifact.ID)).Body))), output)
	equal(t, "deleted", whole(sessions.Artifacts.Delete(ctx, id, artifact.ID)).Deleted, true)

	subagents := sessions.Subagents
	helper := whole(subagents.List(ctx, id, openai.BetaAgentSessionSubagentListParams{})).Data[0].ID
	equal(t, "the subagent", whole(subagents.Get(ctx, id, helper)).Name, "general")
	turn := whole(subagents.Turns.List(ctx, id, helper, openai.BetaAgentSessionSubagentTurnListParams{})).Data[0].ID
	equal(t, "its turn's agent", whole(subagents.Turns.Get(ctx, id, helper, turn)).SubagentID, helper)
	equal(t, "its items", len(whole(subagents.Items.List(ctx, id, helper, openai.BetaAgentSessionSubagentItemListParams{})).Data), 2)
	equal(t, "its turn's items", len(whole(subagents.Turns.Items.List(ctx, id, helper, turn, openai.BetaAgentSessionSubagentTurnItemListParams{})).Data), 2)
	equal(t, "deleted", whole(sessions.Delete(ctx, id)).Deleted, true)
}

func ask(input string) responses.ResponseNewParams {
	return responses.ResponseNewParams{Model: "scripted", Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(input)}}
}

func (s sdk) responses() {
	t, ctx := s.t, s.t.Context()
	first := whole(s.Responses.New(ctx, ask("Hello")))
	equal(t, "the answer", first.OutputText(), "Prompt 1: Hello")
	equal(t, "the input", whole(s.Responses.InputItems.List(ctx, first.ID, responses.InputItemListParams{})).Data[0].AsMessage().Content[0].Text, "Hello")
	equal(t, "the compaction", len(whole(s.Responses.Compact(ctx, responses.ResponseCompactParams{Model: "scripted", PreviousResponseID: openai.String(first.ID)})).Output), 1)

	next := ask("Count `3`")
	next.PreviousResponseID = openai.String(first.ID)
	var events []string
	var id, text string
	stream := s.Responses.NewStreaming(ctx, next)
	for stream.Next() {
		event := whole(stream.Current(), nil)
		if events, id = append(events, event.RawJSON()), event.Response.ID; event.Type == "response.output_text.delta" {
			text += event.Delta
		}
	}
	check(t, stream.Err())
	equal(t, "the text", text+whole(s.Responses.Get(ctx, id, responses.ResponseGetParams{})).OutputText(), "1 2 3 1 2 3 ")
	resumed := slices.Clone(events[:5])
	for stream = s.Responses.GetStreaming(ctx, id, responses.ResponseGetParams{StartingAfter: openai.Int(4)}); stream.Next(); {
		resumed = append(resumed, stream.Current().RawJSON())
	}
	check(t, stream.Err())
	equal(t, "the resumed stream", strings.Join(resumed, "\n"), strings.Join(events, "\n"))

	slow := ask("Run `sleep 100`")
	slow.Background = openai.Bool(true)
	id = whole(s.Responses.New(ctx, slow)).ID
	equal(t, "the status", whole(s.Responses.Cancel(ctx, id)).Status, "cancelled")
	check(t, s.Responses.Delete(ctx, id))
	_, err := s.Responses.InputTokens.Count(ctx, responses.InputTokenCountParams{})
	refused(t, err, 404, "agents.not_implemented_locally")
}

func (s sdk) socket() {
	t, ctx := s.t, s.t.Context()
	conn, err := s.Responses.Connect(ctx, responses.ResponseConnectionOptions{})
	check(t, err)
	defer conn.Close()
	check(t, conn.Create(ctx, responses.ResponsesClientEventResponseCreateParam{
		Model: "scripted", Store: openai.Bool(false), Input: responses.ResponsesClientEventResponseCreateInputUnionParam{OfString: openai.String("One")},
	}))
	var seen []string
	for completed := 0; completed < 2; {
		event, err := conn.Recv(ctx)
		check(t, err)
		switch raw := event.RawJSON(); event.Type {
		case "response.created":
			if len(seen) == 0 {
				check(t, conn.Send(ctx, responses.ResponsesClientEventUnionParam{OfResponseSteer: &responses.ResponseSteerEventParam{
					PreviousResponseID: regexp.MustCompile(`resp_\w+`).FindString(raw), Input: responses.ResponseSteerInputUnionParam{OfString: openai.String("Two")},
				}}))
			}
		case "response.output_text.done":
			seen = append(seen, regexp.MustCompile(`Prompt [^"]*`).FindString(raw))
		case "response.completed":
			completed++
		case "error", "response.failed", "response.steer.failed":
			t.Fatal(raw)
		}
	}
	equal(t, "the answers", strings.Join(seen, ", "), "Prompt 1: One, Prompt 2: Two")
}

func (s sdk) webhooks() {
	t, ctx := s.t, s.t.Context()
	type delivery struct {
		body   []byte
		header http.Header
	}
	deliveries := make(chan delivery, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		deliveries <- delivery{must(io.ReadAll(r.Body)), r.Header}
	}))
	defer receiver.Close()
	hook := whole(s.Webhooks.New(ctx, webhooks.WebhookNewParams{Name: "a", URL: receiver.URL, EventTypes: []string{"agent.session.idle"}}))
	whole(s.Webhooks.Update(ctx, hook.ID, webhooks.WebhookUpdateParams{EventTypes: whole(s.Webhooks.EventTypes.List(ctx)).Data}))
	equal(t, "the event types", len(whole(s.Webhooks.Get(ctx, hook.ID)).EventTypes), 4)
	equal(t, "the webhooks", len(whole(s.Webhooks.List(ctx, webhooks.WebhookListParams{})).Data), 1)
	secret := whole(s.Webhooks.RotateSecret(ctx, hook.ID, webhooks.WebhookRotateSecretParams{})).SigningSecret

	equal(t, "the test's status", whole(s.Webhooks.Test(ctx, hook.ID, webhooks.WebhookTestParams{EventType: "agent.session.idle"})).StatusCode, 200)
	id := s.newSession(t, openai.BetaAgentSessionNewParams{})
	s.run(t, id, "Fail `on purpose`", nil)
	for i, want := range []string{"idle", "created", "in_progress", "failed", "idle"} {
		d := <-deliveries
		event := whole(s.Webhooks.Unwrap(d.body, d.header, option.WithWebhookSecret(secret)))
		equal(t, "the event", event.Type, "agent.session."+want)
		equal(t, "whether it is about the session", event.Data.ID == id, i > 0)
		if s.Webhooks.VerifySignature(d.body, d.header, option.WithWebhookSecret(hook.SigningSecret)) == nil {
			t.Error("the old secret still signs")
		}
	}
	equal(t, "deleted", whole(s.Webhooks.Delete(ctx, hook.ID)).Deleted, true)
}
