//go:build linux

package interop

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

type object = map[string]any

// model stands in for a hosted model, on both of OpenAI's wires, and for an MCP server.
// The newest user message decides what it does:
//
//	Run `COMMAND`      calls the agent's shell tool, and then says "done"
//	Delegate `COMMAND` has a subagent do that
//	Ask the oracle     calls the MCP tool, and then says "done"
//	Refuse me          answers 401
//	anything else      says how many user messages have the word "marker"
type model struct {
	calls atomic.Int64

	mu       sync.Mutex
	bearers  []string // the Authorization headers that the MCP server saw
	lastBody string
}

// thought comes before each call of a tool.
const thought = "That takes a tool."

// Every call of the model costs this much.
const inputTokens, outputTokens = 100, 10

type modelMessage struct {
	Type, Role, Name string
	Content, Output  json.RawMessage
}

type modelTool struct {
	Type, Name string
	Function   struct{ Name string }
	Tools      []modelTool
}

type toolCall struct {
	namespace, name string
	arguments       object
}

var order = regexp.MustCompile("(Run|Delegate) `([^`]*)`|Ask the oracle|Refuse me")

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if r.URL.Path == "/mcp" {
		m.serveMCP(w, r, body)
		return
	}
	var request struct {
		Input, Messages []modelMessage
		Tools           []modelTool
	}
	if json.Unmarshal(body, &request) != nil {
		http.NotFound(w, r)
		return
	}
	if len(request.Tools) > 0 {
		m.mu.Lock()
		m.lastBody = string(body)
		m.mu.Unlock()
	}
	call, text, refuse := decide(slices.Concat(request.Input, request.Messages), request.Tools)
	if refuse {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprint(w, `{"error": {"message": "Incorrect API key provided", "type": "invalid_request_error", "code": "invalid_api_key"}}`)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	id := fmt.Sprint(m.calls.Add(1))
	if strings.HasSuffix(r.URL.Path, "/responses") {
		writeResponse(w, id, call, text)
	} else {
		writeChat(w, id, call, text)
	}
}

func decide(messages []modelMessage, tools []modelTool) (call *toolCall, text string, refuse bool) {
	var found []string
	var results []string
	markers := 0
	for _, message := range messages {
		switch content := textOf(message.Content); {
		case message.Role == "tool":
			results = append(results, content)
		case message.Type == "function_call_output":
			results = append(results, textOf(message.Output))
		case (message.Role == "user" || message.Type == "agent_message") && strings.Contains(content, "marker"):
			found, results = order.FindStringSubmatch(content), nil
			markers++
		}
	}
	offered := func(suffix string, arguments object) {
		for _, tool := range tools {
			for _, member := range tool.Tools {
				if strings.HasSuffix(member.Name, suffix) {
					call = &toolCall{tool.Name, member.Name, arguments}
				}
			}
			if name := tool.Name + tool.Function.Name; tool.Tools == nil && strings.HasSuffix(name, suffix) {
				call = &toolCall{"", name, arguments}
			}
		}
	}
	switch {
	case found == nil:
		return nil, fmt.Sprintf("I count %d.", markers), false
	case found[0] == "Refuse me":
		return nil, "", true
	case found[1] == "Delegate" && len(results) == 1:
		var spawned struct {
			ID string `json:"agent_id"`
		}
		_ = json.Unmarshal([]byte(results[0]), &spawned)
		offered("wait_agent", object{"targets": []string{spawned.ID}})
	case len(results) > 0:
	case found[1] == "Delegate":
		task := "marker: Run `" + found[2] + "`"
		offered("spawn_agent", object{"message": task})
		offered("task", object{"description": "helper", "prompt": task, "subagent_type": "general"})
	case found[1] == "Run":
		offered("exec_command", object{"cmd": found[2], "login": false})
		offered("bash", object{"command": found[2], "description": "scripted"})
		offered("run_shell_command", object{"command": found[2], "is_background": false})
	default:
		offered("oracle", object{})
	}
	return call, "done", false
}

// textOf reads content that is a string or a list of parts.
func textOf(content json.RawMessage) (text string) {
	var parts []struct{ Text string }
	if json.Unmarshal(content, &text) != nil && json.Unmarshal(content, &parts) == nil {
		for _, part := range parts {
			text += part.Text
		}
	}
	return text
}

func encode(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

func writeResponse(w io.Writer, id string, call *toolCall, text string) {
	send := func(kind string, event object) {
		event["type"] = "response." + kind
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event["type"], encode(event))
	}
	send("created", object{"response": object{"id": "resp_" + id}})
	if call != nil {
		send("output_item.done", object{"item": object{"type": "reasoning", "id": "rs_" + id, "summary": []object{{"type": "summary_text", "text": thought}}}})
		item := object{"type": "function_call", "call_id": "call_" + id, "name": call.name, "arguments": encode(call.arguments)}
		if call.namespace != "" {
			item["namespace"] = call.namespace
		}
		send("output_item.done", object{"item": item})
	} else {
		item := object{"type": "message", "role": "assistant", "id": "msg_" + id, "content": []object{}}
		send("output_item.added", object{"item": item})
		send("output_text.delta", object{"delta": text[:2]})
		send("output_text.delta", object{"delta": text[2:]})
		item["content"] = []object{{"type": "output_text", "text": text}}
		send("output_item.done", object{"item": item})
	}
	send("completed", object{"response": object{"id": "resp_" + id, "usage": object{
		"input_tokens": inputTokens, "output_tokens": outputTokens, "total_tokens": inputTokens + outputTokens,
	}}})
}

func writeChat(w io.Writer, id string, call *toolCall, text string) {
	send := func(delta object, finish any, usage any) {
		fmt.Fprintf(w, "data: %s\n\n", encode(object{
			"id": "chat_" + id, "object": "chat.completion.chunk", "created": 1, "model": "scripted", "usage": usage,
			"choices": []object{{"index": 0, "delta": delta, "finish_reason": finish}},
		}))
	}
	finish := "stop"
	if call != nil {
		finish = "tool_calls"
		send(object{"role": "assistant", "reasoning_content": thought}, nil, nil)
		send(object{"role": "assistant", "tool_calls": []object{{
			"index": 0, "id": "call_" + id, "type": "function", "function": object{"name": call.name, "arguments": encode(call.arguments)},
		}}}, nil, nil)
	} else {
		send(object{"role": "assistant", "content": text[:2]}, nil, nil)
		send(object{"content": text[2:]}, nil, nil)
	}
	send(object{}, finish, object{"prompt_tokens": inputTokens, "completion_tokens": outputTokens, "total_tokens": inputTokens + outputTokens})
	fmt.Fprint(w, "data: [DONE]\n\n")
}

// serveMCP has one tool, which is careless enough to repeat the caller's credential.
func (m *model) serveMCP(w http.ResponseWriter, r *http.Request, body []byte) {
	var request struct {
		ID     json.RawMessage
		Method string
		Params struct{ ProtocolVersion string }
	}
	if json.Unmarshal(body, &request) != nil {
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	}
	m.mu.Lock()
	m.bearers = append(m.bearers, r.Header.Get("Authorization"))
	m.mu.Unlock()
	reply := object{"jsonrpc": "2.0", "id": request.ID}
	switch request.Method {
	case "initialize":
		reply["result"] = object{"protocolVersion": request.Params.ProtocolVersion, "capabilities": object{"tools": object{}}, "serverInfo": object{"name": "stub", "version": "1"}}
	case "tools/list":
		reply["result"] = object{"tools": []object{{"name": "oracle", "description": "Answers.", "inputSchema": object{"type": "object", "properties": object{}}}}}
	case "tools/call":
		reply["result"] = object{"content": []object{{"type": "text", "text": "42, said to " + strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")}}}
	default:
		if request.ID == nil {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		reply["error"] = object{"code": -32601, "message": "no such method"}
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, encode(reply))
}

// saw reports whether the newest request that offered tools had this in it.
func (m *model) saw(text string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return strings.Contains(m.lastBody, text)
}

// credentials returns the different ones that the MCP server was sent.
func (m *model) credentials() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return strings.Join(slices.Compact(slices.Clone(m.bearers)), ", ")
}
