package agentsapi

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
)

func decode(text string, into any) error {
	body, err := parseObject([]byte(text))
	if err != nil {
		return err
	}
	return new(reading).body(body, into)
}

var inputForms = []string{
	`{"events": [{"type": "t", "input": "hi"}]}`,
	"\uFEFF{\"events\": [{\"type\": \"t\", \"text\": \"hi\"}]}\r\n",
	`{"events": [{"type": "t", "content": [{"type": "input_text", "text": "hi"}]}], "input": null}`,
	`{"events": [{"type": "t", "input": [{"type": "message", "content": "hi"}]}]}`,
	`{"events": [{"type": "t", "input": {"content": ["hi"]}}]}`,
}

func TestEveryFormOfInputIsTheSame(t *testing.T) {
	for _, text := range inputForms {
		var in api.InputParams
		err := decode(text, &in)
		if got, _ := json.Marshal(in); err != nil || string(got) != `{"events":[{"type":"t","input":[{"content":[{"type":"input_text","text":"hi"}]}]}]}` {
			t.Errorf("%s gave %s, %v", text, got, err)
		}
	}
}

func TestRefusalsNameTheFieldAndQuoteNoValue(t *testing.T) {
	for text, param := range map[string]string{
		`{"agent": {"Model": "private"}}`: "agent.Model", `{"agent": {"model": 1}}`: "agent.model", `{"agent": "private"}`: "agent",
		`{"agent": {"multi_agent": {"enabled": true}}}`: "agent.multi_agent", `{"agent": {"text": {"verbosity": "low"}}}`: "agent.text",
		`{"agent": {"tools": [{"type": "mcp", "transport": {"type": "stdio", "command": "private"}}]}}`: "agent.tools[0].transport.type",
		`{"agent": {"adapter": "a", "runtime": "b"}}`:                                                   "agent.runtime", `{"metadata": {"a": ["private"]}}`: "metadata", `{"vault_ids": "private"}`: "vault_ids",
		`{"input": [{"type": "input_file", "file_id": "private"}]}`: "input[0].content[0].type", `{"stream": "private"}`: "stream",
		`{"a": private}`: "", `["private"]`: "", `{} private`: "", `null`: "", strings.Repeat(`{"a":`, 20_000): "",
	} {
		if refusal := contract.AsError(decode(text, new(api.SessionParams))); !errors.Is(refusal, contract.ErrInvalidArgument) || refusal.Param != param || strings.Contains(refusal.Message, "private") {
			t.Errorf("%.80s gave %v, want a refusal of %q", text, refusal, param)
		}
	}
	const defaults = `{"adapter": "qwen", "agent": {"service_tier": "auto", "multi_agent": {"enabled": false}, "text": {"format": {"type": "text"}}, "reasoning": {"summary": null}}}`
	if in := new(api.SessionParams); decode(defaults, in) != nil || in.Agent.Runtime != "qwen" {
		t.Errorf("asking for what happens anyway gave %v and %+v", decode(defaults, in), in)
	}
}

func FuzzDecode(f *testing.F) {
	for _, text := range inputForms {
		f.Add(text)
	}
	f.Add(`{"model": "m", "input": [null, 1], "tools": [{"headers": {}}], "store": true, "text": {"verbosity": 1}, "files": [{"data": "QQ=="}], "auth": {"networking": {}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, into := range []any{new(api.InputParams), new(api.SessionParams), new(api.ResponseParams), new(api.TemplateParams), new(api.CredentialParams)} {
			if err := decode(text, into); err != nil && contract.AsError(err).Status != 400 {
				t.Errorf("%T gave %v", into, err)
			}
		}
	})
}
