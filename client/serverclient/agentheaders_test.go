//go:build linux

package serverclient_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/agents"
)

func TestHeadersOfEarlierResponsesStayMasked(t *testing.T) {
	b, ctx := newBed(t), t.Context()
	var latest string
	var replies strings.Builder
	request := func(prompt string, tools ...agents.ResponseTool) *agents.ResponseParams {
		return &agents.ResponseParams{Model: "scripted", Input: agents.Text(prompt), Tools: tools, PreviousResponseID: latest}
	}
	respond := func(params *agents.ResponseParams) string {
		events := must(collect(b.AgentsResponsesCreateStream(ctx, params)))
		response := events[len(events)-1].Response
		latest = response.ID
		replies.WriteString(asJSON([]any{events, must(b.AgentsResponsesInputItems(ctx, latest, nil))}))
		return asJSON(response.Output)
	}
	keyed := func(suffix string) agents.ResponseTool {
		return agents.ResponseTool{
			Type: "mcp", ServerLabel: "tools", ServerURL: toolServer, Authorization: "Zebra-token-" + suffix, Headers: map[string]string{"X-Key": "Zebra-key-" + suffix},
		}
	}
	respond(request("Leak `first`", keyed("one")))
	respond(request("Leak `second`", keyed("two")))
	b.equal("the secrets in the agent's file", strings.Count(string(must(os.ReadFile(filepath.Join(b.workspace, "first")))), "Zebra"), 2)
	b.restart(syscall.SIGKILL)
	if output := respond(request("Run `cat first second`")); !strings.Contains(output, strings.Repeat("before [redacted] [redacted] after", 2)) {
		t.Errorf("with no tools, the output is %s", output)
	}
	repeated := request("Repeat Zebra-key-one")
	repeated.Instructions = "Never say Zebra-key-two"
	respond(repeated)
	if at := strings.Index(replies.String(), "Zebra"); at >= 0 {
		t.Errorf("the replies have %.200q", replies.String()[max(0, at-100):])
	}

	b.restart(syscall.SIGTERM, "ANN=a-new-token")
	b.Client = b.as("a-new-token")
	b.refuses("a turn whose secrets can no longer be masked", failure(b.AgentsResponsesCreate(ctx, request("Run `cat first`"))), contract.ErrCredentialUnavailable)
}
