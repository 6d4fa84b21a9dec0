//go:build linux

package models_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// step is a call that the scripted model makes, and what it must find in the result.
type step struct {
	tool, arguments, expects string
	image                    bool
}

// The script makes two of a model's usual mistakes, and goes on only if each result tells it how.
var script = []step{
	{tool: "shell", arguments: `{"cmd": "python3 -m unittest"}`, expects: "command is missing"},
	{tool: "shell", arguments: `{"command": "export RUN='python3 -B -m unittest'; $RUN"}`, expects: "3 != 2.5"},
	{tool: "view", arguments: `{"path": "stats.py"}`, expects: "6\t    return ordered[len(ordered) // 2]"},
	{tool: "edit_file", arguments: `{"path": "stats.py", "old_text": "ordered[len(ordered)//2]", "new_text": "0"}`, expects: "The white space differs. Line 6"},
	{tool: "edit_file", arguments: `{"path": "stats.py", "old_text": "ordered[len(ordered) // 2]",
		"new_text": "(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2"}`, expects: `"replacements":1`},
	{tool: "shell", arguments: `{"command": "$RUN"}`, expects: "\nOK\n"},
	{tool: "write_file", arguments: `{"path": "dot.gif", "encoding": "base64", "content": "` + dot + `"}`, expects: "success"},
	{tool: "view", arguments: `{"path": "dot.gif"}`, expects: "1x1", image: true},
}

// dot is a GIF of one pixel.
const dot = "R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAkQBADs="

type (
	object = map[string]any
	tool   struct {
		Name, Description string
		InputSchema       schema `json:"input_schema"`
		Parameters        schema
	}
	schema struct {
		Type       string
		Properties object
	}
	// part is an item or a block of a request, in either API.
	part struct {
		Role, Type, Text string
		ToolUseID        string `json:"tool_use_id"`
		CallID           string `json:"call_id"`
		ImageURL         string `json:"image_url"`
		Source           struct{ Data string }
		Content, Output  parts
	}
	parts   []part
	request struct {
		Tools           []tool
		Messages, Input parts
		Previous        string `json:"previous_response_id"`
	}
)

// UnmarshalJSON also takes a string, which both APIs allow in place of a list.
func (p *parts) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*p = parts{{}}
		return json.Unmarshal(data, &(*p)[0].Text)
	}
	return json.Unmarshal(data, (*[]part)(p))
}

// model plays the script, as Anthropic's Messages API and as OpenAI's Responses API.
type model struct {
	mu   sync.Mutex
	turn int
}

func callID(turn int) string { return fmt.Sprint("call_", turn) }

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var in request
	var reply object
	err := json.NewDecoder(r.Body).Decode(&in)
	switch {
	case err != nil:
	case r.URL.Path == "/v1/messages" && len(in.Messages) == 2*m.turn+1:
		last := in.Messages[2*m.turn].Content[0]
		reply, err = m.message(), m.check(in.Tools, last.ToolUseID, last.Content)
	case r.URL.Path == "/v1/responses" && len(in.Input) == 1 && (m.turn == 0 || in.Previous == fmt.Sprint("resp_", m.turn-1)):
		reply, err = m.response(), m.check(in.Tools, in.Input[0].CallID, in.Input[0].Output)
	default:
		err = errors.New("the request does not continue the conversation")
	}
	w.Header().Set("Content-Type", "application/json")
	if m.turn++; err != nil {
		w.WriteHeader(http.StatusBadRequest)
		reply = object{"error": object{"type": "invalid_request_error", "message": err.Error()}}
	}
	_ = json.NewEncoder(w).Encode(reply)
}

// check demands that the next tool is on offer, and that the last call's result is as the script expects.
func (m *model) check(offered []tool, id string, result parts) error {
	if m.turn < len(script) && !slices.ContainsFunc(offered, func(t tool) bool {
		return t.Name == script[m.turn].tool && t.Description != "" && t.InputSchema.Type+t.Parameters.Type == "object" &&
			len(t.InputSchema.Properties)+len(t.Parameters.Properties) > 0
	}) {
		return fmt.Errorf("%s is not among the tools %+v", script[m.turn].tool, offered)
	}
	if m.turn == 0 {
		return nil
	}
	last := script[m.turn-1]
	hasImage := len(result) == 2 && (result[1].Source.Data == dot || result[1].ImageURL == "data:image/gif;base64,"+dot)
	if id != callID(m.turn-1) || len(result) == 0 || !strings.Contains(result[0].Text, last.expects) || hasImage != last.image {
		return fmt.Errorf("%+v had the result %q, %+v", last, id, result)
	}
	return nil
}

func (m *model) message() object {
	block, stop := object{"type": "text", "text": "Mended."}, "end_turn"
	if m.turn < len(script) {
		block, stop = object{"type": "tool_use", "id": callID(m.turn), "name": script[m.turn].tool, "input": json.RawMessage(script[m.turn].arguments)}, "tool_use"
	}
	return object{"id": fmt.Sprint("msg_", m.turn), "type": "message", "role": "assistant", "content": []object{block}, "stop_reason": stop}
}

func (m *model) response() object {
	item := object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": "Mended."}}}
	if m.turn < len(script) {
		item = object{"type": "function_call", "call_id": callID(m.turn), "name": script[m.turn].tool, "arguments": script[m.turn].arguments}
	}
	return object{"id": fmt.Sprint("resp_", m.turn), "object": "response", "status": "completed", "output": []object{item}}
}

func TestAScriptedModelMendsTheTest(t *testing.T) {
	if _, err := os.Stat("/usr/bin/python3"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("the examples need /usr/bin/python3")
	}
	programs := t.TempDir()
	build := exec.Command("go", "build", "-o", programs, "./anthropic", "./openai")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, name := range []string{"anthropic", "openai"} {
		t.Run(name, func(t *testing.T) {
			if source, err := os.ReadFile(name + "/main.go"); err != nil || bytes.Count(source, []byte("\n")) >= 60 {
				t.Errorf("the example is no longer under 60 lines: %v", err)
			}
			scripted := &model{}
			server := httptest.NewServer(scripted)
			cmd := exec.CommandContext(t.Context(), filepath.Join(programs, name))
			cmd.Env = []string{
				"ABX_HOME=" + t.TempDir(), "ANTHROPIC_BASE_URL=" + server.URL, "ANTHROPIC_API_KEY=none",
				"OPENAI_BASE_URL=" + server.URL + "/v1", "OPENAI_API_KEY=none",
			}
			output, err := cmd.CombinedOutput()
			if server.Close(); err != nil || !bytes.HasSuffix(output, []byte("tests pass: true\n")) || scripted.turn != len(script)+1 {
				t.Errorf("%v after %d turns\n%s", err, scripted.turn, output)
			}
		})
	}
}
