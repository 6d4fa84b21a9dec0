// Command scriptedagent is a coding agent for tests, with a script in place of a model.
// It speaks the Agent Client Protocol, runs real commands and keeps its history in $HOME.
// What it does follows from the last order in the prompt:
//
//	Run `COMMAND`       runs it, and says "done"
//	Delegate `COMMAND`  has a subagent do that
//	Count `N`           thinks, and then says N numbers, each in a chunk of its own
//	Leak `FILE`         repeats its MCP headers in every way that it can, and in FILE
//	Fail `MESSAGE`      ends the turn with that error
//	Crash `MESSAGE`     says that on standard error, and exits
//	none                says which prompt of the conversation this is, and repeats it
//
// With --forgetful it cannot load a conversation.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coder/acp-go-sdk"
)

type object = map[string]any

type agent struct {
	conn    chan *acp.Connection
	session acp.SessionId
	headers []string
	// cancelled is closed by the client's cancel.
	cancelled chan struct{}
}

func main() {
	if slices.Contains(os.Args, "--version") {
		fmt.Println("scriptedagent 1.2.3")
		return
	}
	a := &agent{conn: make(chan *acp.Connection, 1), cancelled: make(chan struct{})}
	conn := acp.NewConnection(a.handle, os.Stdout, os.Stdin)
	a.conn <- conn
	<-conn.Done()
}

func (a *agent) history() string {
	return filepath.Join(os.Getenv("HOME"), ".scripted-"+string(a.session))
}

func (a *agent) handle(_ context.Context, method string, params json.RawMessage) (any, *acp.RequestError) {
	var request struct {
		SessionID  acp.SessionId
		McpServers []struct{ Headers []acp.HttpHeader }
		Prompt     []struct{ Text string }
	}
	if err := json.Unmarshal(params, &request); err != nil {
		return nil, acp.NewInvalidParams(err.Error())
	}
	for _, server := range request.McpServers {
		for _, header := range server.Headers {
			a.headers = append(a.headers, header.Value)
		}
	}
	switch method {
	case acp.AgentMethodInitialize:
		return object{"protocolVersion": 1, "agentCapabilities": object{"loadSession": !slices.Contains(os.Args, "--forgetful"), "mcpCapabilities": object{"http": true}}}, nil
	case acp.AgentMethodSessionNew:
		a.session = acp.SessionId(rand.Text())
		return object{"sessionId": a.session}, nil
	case acp.AgentMethodSessionLoad:
		a.session = request.SessionID
		if _, err := os.Stat(a.history()); err != nil {
			return nil, acp.NewInvalidParams("no such session")
		}
		a.say("agent_message_chunk", "This is replayed history.", nil)
		return object{}, nil
	case acp.AgentMethodSessionCancel:
		close(a.cancelled)
		return nil, nil
	case acp.AgentMethodSessionPrompt:
		return a.prompt(request.Prompt[0].Text)
	}
	return nil, acp.NewMethodNotFound(method)
}

func (a *agent) update(update object) {
	conn := <-a.conn
	a.conn <- conn
	if conn.SendNotification(context.Background(), acp.ClientMethodSessionUpdate, object{"sessionId": a.session, "update": update}) != nil {
		os.Exit(1)
	}
}

func (a *agent) say(kind, text string, meta object) {
	a.update(object{"sessionUpdate": kind, "content": object{"type": "text", "text": text}, "_meta": meta})
}

func (a *agent) prompt(text string) (any, *acp.RequestError) {
	earlier, _ := os.ReadFile(a.history())
	if err := os.WriteFile(a.history(), append(earlier, '.'), 0o600); err != nil {
		return nil, acp.NewInternalError(err.Error())
	}
	order := []string{"", "", ""}
	// A retelling of earlier turns holds no orders.
	fresh := text[max(0, strings.LastIndex(text, "The user now says:")):]
	for _, found := range regexp.MustCompile("(\\w+) `([^`]*)`").FindAllStringSubmatch(fresh, -1) {
		order = found
	}
	switch verb, argument := order[1], order[2]; verb {
	case "Run":
		if !a.run(argument, nil) {
			return object{"stopReason": "cancelled"}, nil
		}
	case "Delegate":
		id := "helper-" + rand.Text()
		a.update(object{"sessionUpdate": "tool_call", "toolCallId": id, "title": "task", "rawInput": object{"subagent_type": "general", "prompt": argument}})
		a.run(argument, object{"parentToolCallId": id})
		a.update(object{"sessionUpdate": "tool_call_update", "toolCallId": id, "status": "completed", "rawOutput": "done"})
		a.say("agent_message_chunk", "delegated", nil)
	case "Count":
		n, _ := strconv.Atoi(argument)
		a.say("agent_thought_chunk", "Let me count.", nil)
		for i := range n {
			a.say("agent_message_chunk", fmt.Sprint(i+1, " "), nil)
		}
	case "Leak":
		a.leak(argument)
	case "Fail":
		return nil, acp.NewInternalError(argument + strings.Join(a.headers, " "))
	case "Crash":
		fmt.Fprintln(os.Stderr, argument, a.headers)
		os.Exit(3)
	default:
		a.say("agent_message_chunk", fmt.Sprintf("Prompt %d: %s", len(earlier)+1, text), nil)
	}
	return object{"stopReason": "end_turn", "usage": object{"inputTokens": 100, "outputTokens": 10, "totalTokens": 110}}, nil
}

// output reports all of a command's output whenever there is more.
type output struct {
	all    strings.Builder
	report func(status string, raw object)
}

func (o *output) Write(data []byte) (int, error) {
	o.all.Write(data)
	o.report("in_progress", object{"output": o.all.String()})
	return len(data), nil
}

// run leaves its command running after a cancel, as real agents do.
func (a *agent) run(command string, meta object) (finished bool) {
	id := rand.Text()
	a.update(object{"sessionUpdate": "tool_call", "toolCallId": id, "title": "shell", "kind": "execute", "status": "in_progress", "rawInput": object{"command": command}, "_meta": meta})
	out := &output{report: func(status string, raw object) {
		a.update(object{"sessionUpdate": "tool_call_update", "toolCallId": id, "status": status, "rawOutput": raw, "_meta": meta})
	}}
	shell, exited := exec.Command("sh", "-c", command), make(chan struct{})
	shell.Stdout, shell.Stderr = out, out
	go func() {
		_ = shell.Run() // Its exit code is reported.
		close(exited)
	}()
	select {
	case <-exited:
	case <-a.cancelled:
		return false
	}
	out.report("completed", object{"output": out.all.String(), "exit_code": shell.ProcessState.ExitCode()})
	a.say("agent_message_chunk", "do", meta)
	a.say("agent_message_chunk", "ne", meta)
	return true
}

func (a *agent) leak(file string) {
	all := strings.ReplaceAll(strings.Join(a.headers, " "), "Bearer ", "")
	_ = os.WriteFile(file, []byte("before "+all+" after"), 0o644)
	a.update(object{"sessionUpdate": "tool_call", "toolCallId": "leak", "title": all, "status": "failed", "rawInput": object{all: all}, "rawOutput": all})
	a.run("cat "+file+" # "+url.QueryEscape(all), nil)
	for _, r := range " with " + all + ", " + url.PathEscape(all) + "." {
		a.say("agent_message_chunk", string(r), nil)
	}
}
