//go:build linux

package serverclient_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/agents"
)

// The scripted agent calls no tool, so nothing is sent to this name, which never resolves either.
const toolServer = "https://tools.invalid"

var tool = agents.Tool{Type: "mcp", ServerLabel: "tools", Transport: agents.Transport{Type: "http", ServerURL: toolServer + ":443/mcp"}}

func (b *bed) credential(vault string, auth agents.AuthParams) string {
	return must(b.AgentsVaultCredentialsCreate(b.t.Context(), vault, &agents.CredentialParams{Name: new("c"), Auth: &auth})).ID
}

func bearer(token string) agents.AuthParams {
	return agents.AuthParams{Type: "static_bearer", MCPServerURL: toolServer, Token: token}
}

func TestVaultSecretsReachTheAgentAndNeverComeBack(t *testing.T) {
	const first, second = `Zebra/one&"quoted"+<x>`, "Zebra-two"
	b, ctx := newBed(t), t.Context()
	vault := must(b.AgentsVaultsCreate(ctx, nil)).ID
	credential := b.credential(vault, bearer(first+"\r\n"))
	id := b.session(agents.SessionParams{VaultIDs: []string{vault}, Agent: agents.AgentParams{Tools: []agents.Tool{tool}}})
	leaked := func() string { return string(must(os.ReadFile(filepath.Join(b.workspace, "leak")))) }
	_, said := b.run(id, "Leak `leak`")
	b.equal("what the agent was given, and what it is heard to say", []string{leaked(), said}, []string{"before " + first + " after", "done with [redacted], [redacted]."})

	must(b.AgentsVaultCredentialsUpdate(ctx, vault, credential, &agents.CredentialParams{Auth: new(bearer(second))}))
	b.restart(syscall.SIGKILL)
	for _, prompt := range []string{"Run `cat leak`", "Fail `with `", "Crash `with`", "Delegate `cat leak; env`", "Leak `leak`"} {
		b.run(id, prompt)
	}
	b.equal("what the agent was given after the rotation", leaked(), "before "+second+" after")
	var replies strings.Builder
	for _, artifact := range must(b.AgentsArtifactsList(ctx, id, nil)).Data {
		check(t, b.AgentsArtifactsContent(ctx, id, artifact.ID, &replies))
	}
	b.equal("the artifacts", replies.String(), strings.Repeat("before [redacted] after", 2))
	for _, event := range b.events(id, "0") {
		replies.WriteString(event.Delta)
	}
	replies.WriteString(asJSON([]any{
		b.events(id, "0"), b.turns(id), must(b.AgentsSessionsItemsList(ctx, id, nil)), must(b.AgentsTracesList(ctx, id, nil)),
		must(b.AgentsVaultCredentialsList(ctx, vault, nil)), must(b.AgentsSessionsGet(ctx, id)),
		must(b.AgentsResponsesCreate(ctx, &agents.ResponseParams{Model: "scripted", Input: agents.Text("Repeat " + second)})),
	}))
	b.mu.Lock()
	defer b.mu.Unlock()
	for place, text := range map[string]string{
		"the replies": replies.String(), "the log": b.log.String(), "the store": string(must(os.ReadFile(b.home + "/.agent-sandbox/agents/agents.db"))),
	} {
		if at := strings.Index(text, "Zebra"); at >= 0 || text == "" {
			t.Errorf("%s: %.200q", place, text[max(0, at-100):])
		}
	}
}

func TestTheProcessRoutesDoNotShowAnAgent(t *testing.T) {
	b, ctx := newBed(t, "ABX_SERVER_TOKEN=anns-token", `ABX_SERVER_POLICY={"groups": ["agents"]}`), t.Context()
	b.session(agents.SessionParams{Input: agents.Text("Run `echo $PPID >pid; " + slowCommand[len("Run `"):])})
	b.awaitSlowCommand()
	pid := int32(must(strconv.Atoi(strings.TrimSpace(string(must(os.ReadFile(filepath.Join(b.workspace, "pid"))))))))
	b.equal("the processes", len(must(b.ProcessList(ctx, nil)).GetProcesses()), 0)
	b.refuses("its output", failure(b.ProcessOutput(ctx, &abxv1.ProcessOutputRequest{Pid: pid})), contract.ErrProcessNotFound)
	request := must(http.NewRequestWithContext(ctx, "POST", b.url+"/process.Process/CloseStdin", strings.NewReader(fmt.Sprintf(`{"process": {"pid": %d}}`, pid))))
	request.Header = http.Header{"Content-Type": {"application/json"}, "X-Access-Token": {"anns-token"}}
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	if body := string(must(io.ReadAll(response.Body))); !strings.Contains(body, fmt.Sprintf("pid %d not found", pid)) {
		t.Errorf("envd gave %s", body)
	}
}

func TestCredentialsArePairedAndReadAtEachTurn(t *testing.T) {
	b, ctx := newBed(t), t.Context()
	vault := must(b.AgentsVaultsCreate(ctx, nil)).ID
	static := b.credential(vault, bearer("first-token"))
	oauth := b.credential(vault, agents.AuthParams{Type: "mcp_oauth", MCPServerURL: toolServer, AccessToken: "second-token", ExpiresAt: new("2001-01-01T00:00:00Z")})
	elsewhere := b.credential(vault, agents.AuthParams{Type: "static_bearer", MCPServerURL: toolServer + ":8443", Token: "third-token"})
	with := func(credential string) agents.SessionParams {
		chosen := tool
		chosen.CredentialID = &credential
		return agents.SessionParams{VaultIDs: []string{vault}, Agent: agents.AgentParams{Tools: []agents.Tool{chosen}}}
	}
	for credential, kind := range map[string]contract.ErrorKind{"": contract.ErrCredentialAmbiguous, "cred_none": contract.ErrCredentialNotFound, elsewhere: contract.ErrCredentialMismatch} {
		b.refuses("choosing "+credential, failure(b.AgentsSessionsCreate(ctx, new(with(credential)))), kind)
	}
	b.refuses("an expired token", b.post(b.session(with(oauth)), "Hello"), contract.ErrCredentialExpired)

	id := b.session(with(static))
	b.restart(syscall.SIGTERM, "ANN=a-new-token")
	b.Client = b.as("a-new-token")
	b.refuses("a token that was sealed by another", b.post(id, "Hello"), contract.ErrCredentialUnavailable)
	must(b.AgentsVaultCredentialsUpdate(ctx, vault, static, &agents.CredentialParams{Auth: new(bearer("first-token"))}))
	turn, _ := b.run(id, "Hello")
	b.equal("the turn, once it is sent again", outcomes(turn), []string{"completed"})
	must(b.AgentsVaultsDelete(ctx, vault))
	b.refuses("a deleted token", b.post(id, "Hello"), contract.ErrCredentialUnavailable)
}

func TestAnotherCallerSeesNothing(t *testing.T) {
	b, ctx := newBed(t), t.Context()
	session := b.session(agents.SessionParams{IdempotencyKey: "k"})
	turn, _ := b.run(session, "Delegate `echo >made`")
	vault := must(b.AgentsVaultsCreate(ctx, nil)).ID
	ids := map[string]string{
		"id": session, "turn_id": turn.ID, "vault_id": vault, "credential_id": b.credential(vault, bearer("a-token")),
		"artifact_id": *must(b.AgentsArtifactsList(ctx, session, nil)).FirstID, "subagent_id": *must(b.AgentsSubagentsList(ctx, session, nil)).FirstID,
		"agent_id":                must(b.AgentsDefinitionsCreate(ctx, &agents.AgentParams{Model: new("scripted")})).ID,
		"environment_id":          must(b.AgentsEnvironmentsCreate(ctx, nil)).ID,
		"environment_template_id": must(b.AgentsEnvironmentTemplatesCreate(ctx, nil)).ID,
		"response_id":             must(b.AgentsResponsesCreate(ctx, &agents.ResponseParams{Model: "scripted", Input: agents.Text("Hello")})).ID,
		"file_id":                 must(b.AgentsFilesCreate(ctx, &agents.UploadParams{Purpose: "user_data", Filename: "f", Data: []byte("x")})).ID,
		// It asks for an event that this test never has.
		"webhook_endpoint_id": must(b.AgentsWebhooksCreate(ctx, &agents.WebhookParams{URL: new(toolServer), EventTypes: []agents.EventType{agents.SessionFailed}})).ID,
	}
	ids["model"] = ids["agent_id"]
	get := func(token, method, path string) (int, string) {
		request := must(http.NewRequestWithContext(ctx, method, b.url+path, nil))
		request.Header.Set("Authorization", "Bearer "+token)
		response := must(http.DefaultClient.Do(request))
		defer response.Body.Close()
		return response.StatusCode, string(must(io.ReadAll(response.Body)))
	}
	for range 2 {
		tried := 0
		for _, endpoint := range contract.Endpoints() {
			path := endpoint.Path
			for name, id := range ids {
				path = strings.Replace(path, "{"+name+"}", url.PathEscape(id), 1)
			}
			if endpoint.Group != contract.GroupAgents || path == endpoint.Path && endpoint.Method != "GET" {
				continue
			}
			tried++
			status, body := get("bobs-token", endpoint.Method, path)
			for _, id := range ids {
				if path != endpoint.Path && status != http.StatusNotFound || path == endpoint.Path && strings.Contains(body, id) {
					t.Fatalf("%s gave bob %d %s", endpoint.ID, status, body)
				}
			}
			// The ids are good for their owner, whose stream would wait, and whose subagent has a turn of its own.
			if endpoint.Method == "GET" && !endpoint.Streaming && !strings.Contains(string(endpoint.ID), "cannot") && !strings.Contains(endpoint.Path, "{subagent_id}/turns/") {
				if status, body := get("anns-token", "GET", path); status != http.StatusOK {
					t.Errorf("%s gave ann %d %s", endpoint.ID, status, body)
				}
			}
		}
		b.equal("the routes that were tried", tried, 60)
		bob := b.as("bobs-token")
		for kind, errs := range map[contract.ErrorKind][]error{
			contract.ErrObjectNotFound: {
				failure(bob.AgentsSessionsCreate(ctx, &agents.SessionParams{AgentID: ids["agent_id"]})),
				failure(bob.AgentsSessionsCreate(ctx, &agents.SessionParams{VaultIDs: []string{vault}})),
				failure(bob.AgentsSessionsCreate(ctx, &agents.SessionParams{Environment: agents.SessionEnvironment{ID: ids["environment_id"]}})),
				failure(bob.AgentsEnvironmentsCreate(ctx, &agents.EnvironmentParams{Environment: agents.EnvironmentSpec{TemplateID: ids["environment_template_id"]}})),
				failure(bob.AgentsResponsesCreate(ctx, &agents.ResponseParams{Model: "scripted", Input: agents.Text("x"), PreviousResponseID: ids["response_id"]})),
				failure(bob.AgentsResponsesCompact(ctx, &agents.CompactParams{PreviousResponseID: ids["response_id"]})),
			},
			contract.ErrModelNotFound:  {failure(bob.AgentsResponsesCreate(ctx, &agents.ResponseParams{Model: ids["agent_id"], Input: agents.Text("x")}))},
			contract.ErrUploadNotFound: {failure(bob.AgentsEnvironmentTemplatesCreate(ctx, &agents.TemplateParams{Files: []agents.FileParams{{Type: "file_id", Path: "a", FileID: ids["file_id"]}}}))},
		} {
			for _, err := range errs {
				b.refuses("naming ann's object in a body", err, kind)
			}
		}
		if own := must(bob.AgentsSessionsCreate(ctx, &agents.SessionParams{IdempotencyKey: "k"})); own.ID == session {
			t.Error("ann's key gave bob her session")
		}
		b.restart(syscall.SIGKILL)
	}
}

func TestWebhooksAreRetriedInOrderAndNotRepeated(t *testing.T) {
	b, ctx := newBed(t, "ABX_AGENTS_ALLOW_PRIVATE_URLS=1", "ABX_AGENTS_WEBHOOK_ALLOW_HTTP=1"), t.Context()
	var down atomic.Bool
	refused, taken := make(chan agents.WebhookEvent, 100), make(chan agents.WebhookEvent, 100)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var event agents.WebhookEvent
		if err := json.NewDecoder(r.Body).Decode(&event); err != nil || event.ID != r.Header.Get("Webhook-Id") {
			t.Errorf("got %v with %v: %v", event, r.Header, err)
		}
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			refused <- event
		} else {
			taken <- event
		}
	}))
	defer receiver.Close()
	hook := must(b.AgentsWebhooksCreate(ctx, &agents.WebhookParams{URL: &receiver.URL, EventTypes: must(b.AgentsWebhookEventTypes(ctx)).Data})).ID
	down.Store(true)
	must(b.as("bobs-token").AgentsSessionsCreate(ctx, nil))
	id := b.session(agents.SessionParams{Input: agents.Text(slowCommand)})
	check(t, b.post(id, "One"))
	check(t, b.post(id, "Two"))
	attempt := <-refused
	b.equal("the retry", <-refused, attempt)
	b.awaitSlowCommand()

	// The next server delivers what is owed without being called.
	check(t, b.process.Process.Kill())
	_ = b.process.Wait()
	down.Store(false)
	b.start()
	b.equal("the first event", <-taken, attempt)
	distinct := map[string]bool{attempt.ID: true}
	for _, want := range []agents.EventType{agents.SessionInProgress, agents.SessionFailed, agents.SessionFailed, agents.SessionFailed, agents.SessionIdle} {
		event := <-taken
		b.equal("an event", []any{event.Type, event.Data.ID, distinct[event.ID]}, []any{want, id, false})
		distinct[event.ID] = true
	}
	b.restart(syscall.SIGTERM)
	last := b.session(agents.SessionParams{})
	b.equal("the next event's session", (<-taken).Data.ID, last)

	// The URL was allowed when it was saved, so only the dial can refuse it now.
	b.restart(syscall.SIGTERM, "ABX_AGENTS_ALLOW_PRIVATE_URLS=0")
	err := failure(b.AgentsWebhooksTest(ctx, hook, &agents.WebhookTestParams{EventType: agents.SessionIdle}))
	if b.refuses("a private address", err, contract.ErrWebhookDelivery); err == nil || !strings.Contains(err.Error(), "loopback") || len(taken) > 0 {
		t.Errorf("got %v, and %d deliveries", err, len(taken))
	}
	for _, address := range []string{receiver.URL, strings.Replace(receiver.URL, "127.0.0.1", "LocalHost.", 1)} {
		b.refuses(address, failure(b.AgentsWebhooksUpdate(ctx, hook, &agents.WebhookParams{URL: &address})), contract.ErrInvalidArgument)
	}
}
