package agentsapi

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	api "github.com/agent-sandbox-go/abx/contract/agents"
)

// dialect is what OpenAI's clients may send beside the fields of one of our types.
type dialect struct {
	// types, if set, are the values that "type" may have.
	types []string
	// aliases are other names of fields.
	aliases map[string]string
	// harmless has the members that are dropped if they ask for what happens anyway. See [harmless].
	harmless object
}

type (
	oneOf    []string
	anything struct{}
)

// harmless reports whether a value is empty or fits a pattern: oneOf, anything, an object of patterns, or nil.
func harmless(value, pattern any) bool {
	if pattern == (anything{}) {
		return true
	}
	switch value := value.(type) {
	case nil:
		return true
	case bool:
		return !value
	case string:
		choices, _ := pattern.(oneOf)
		return value == "" || slices.Contains(choices, value)
	case []any:
		return len(value) == 0
	case object:
		patterns, _ := pattern.(object)
		for key, member := range value {
			if !harmless(member, patterns[key]) {
				return false
			}
		}
		return true
	}
	return false
}

// rotation is the request for a webhook's new secret.
type rotation struct{}

func dialectOf(value any) dialect {
	tier, adapter := oneOf{"auto", "default"}, map[string]string{"adapter": "runtime"}
	text := object{"format": object{"type": oneOf{"text"}}, "verbosity": oneOf{"medium"}}
	switch value.(type) {
	case api.AgentParams:
		return dialect{aliases: adapter, harmless: object{"service_tier": tier, "text": text, "multi_agent": nil, "compaction": nil, "experimental": nil}}
	case api.Reasoning:
		return dialect{harmless: object{"summary": nil}}
	case api.Tool:
		return dialect{types: oneOf{"mcp"}, harmless: object{"allowed_tools": nil, "request_metadata": nil, "required": nil, "connection_origin": oneOf{"environment"}}}
	case api.Transport:
		return dialect{types: oneOf{"http"}}
	case api.SessionParams:
		return dialect{harmless: object{"stream_options": nil, "prompt_cache_options": nil, "review": nil}}
	case api.SessionEnvironment:
		return dialect{aliases: map[string]string{"environment_id": "id"}}
	case api.InputEvent:
		return dialect{aliases: map[string]string{"content": "input", "text": "input"}}
	case api.Message:
		return dialect{types: oneOf{"message"}, harmless: object{"type": anything{}, "id": anything{}, "status": anything{}}}
	case api.Part:
		return dialect{types: oneOf{"input_text", "text"}}
	case api.EnvironmentSpec, api.TemplateParams:
		return dialect{harmless: object{
			"network": object{"access": oneOf{"enabled"}}, "packages": nil, "setup_commands": nil, "plugins": nil, "skills": nil,
			"desktop": nil, "container_size": nil, "capability_directories": nil,
		}}
	case api.AuthParams:
		return dialect{types: oneOf{"static_bearer", "mcp_oauth"}, harmless: object{"refresh": nil}}
	case api.ResponseParams:
		return dialect{aliases: adapter, harmless: object{
			"tool_choice": oneOf{"auto"}, "text": text, "service_tier": tier, "conversation": nil, "prompt": nil, "include": nil, "context_management": nil,
		}}
	case api.ResponseTool:
		return dialect{types: oneOf{"mcp"}, harmless: object{"require_approval": oneOf{"never"}, "allowed_tools": nil, "server_description": anything{}}}
	case api.CompactParams:
		return dialect{harmless: object{"model": anything{}, "input": nil, "instructions": nil}}
	case rotation:
		return dialect{harmless: object{"keep_old_secret_active_for_24_hours": nil}}
	}
	return dialect{}
}

// expand writes out the short forms of input: a string for messages or for parts, and parts for messages.
func expand(given any, into reflect.Type) any {
	switch items, _ := given.([]any); into {
	case reflect.TypeFor[[]api.Message](), reflect.TypeFor[[]api.Part]():
		if items == nil {
			return []any{given}
		}
	case reflect.TypeFor[api.Message]():
		members, isObject := given.(object)
		if kind, _ := members["type"].(string); !isObject || kind == "text" || strings.HasPrefix(kind, "input_") {
			return object{"content": given}
		}
	case reflect.TypeFor[api.Part]():
		if text, ok := given.(string); ok {
			return object{"type": "input_text", "text": text}
		}
	}
	return given
}

// ignoredParams tune a model, which here only the agent talks to.
const ignoredParams = `temperature top_p max_output_tokens top_logprobs truncation parallel_tool_calls user safety_identifier
	prompt_cache_key prompt_cache_retention stream_options text.verbosity reasoning.summary`

// prepare takes out of a body what is no field of its type.
func (d *reading) prepare(body object, into any) error {
	switch into.(type) {
	case *api.SessionParams:
		prepareSession(body)
	case *api.ResponseParams:
		for param := range strings.FieldsSeq(ignoredParams) {
			holder, key := body, param
			if outer, inner, nested := strings.Cut(param, "."); nested {
				holder, _ = body[outer].(object)
				key = inner
			}
			if holder[key] != nil {
				d.ignored = append(d.ignored, param)
			}
			delete(holder, key)
		}
	default:
		return nil
	}
	err := d.fit("stream", body["stream"], reflect.ValueOf(&d.stream).Elem())
	delete(body, "stream")
	return err
}

// prepareSession moves a runtime to the agent, and writes the scalars of the metadata as strings.
func prepareSession(body object) {
	for _, key := range []string{"adapter", "runtime"} {
		agent, isObject := body["agent"].(object)
		if body["agent"] == nil {
			agent, isObject = object{}, true
		}
		if runtime, given := body[key]; given && isObject && agent[key] == nil {
			agent[key], body["agent"] = runtime, agent
			delete(body, key)
		}
	}
	metadata, _ := body["metadata"].(object)
	for key, value := range metadata {
		switch value.(type) {
		case bool, json.Number:
			metadata[key] = fmt.Sprint(value)
		}
	}
}
