package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/coder/acp-go-sdk"

	"github.com/agent-sandbox-go/abx/contract"
)

// object is a message to codex, whose settings are a free-form tree.
type object = map[string]any

// codexClient drives `codex app-server`. Each subagent is a thread of its own there.
type codexClient struct {
	request  Request
	sink     Sink
	variable func(string) string
	outcome  chan error

	mu          sync.Mutex
	thread      string
	interrupted bool
	turns       map[string]string // the running turn of each thread
	totals      map[string]int64  // the tokens of each thread so far
	streamed    map[string]bool   // the texts that came as deltas
	task        string            // of the subagent that is being started
}

func newCodex(request Request, sink Sink, variable func(string) string) *codexClient {
	return &codexClient{
		request: request, sink: sink, variable: variable, outcome: make(chan error, 1),
		turns: map[string]string{}, totals: map[string]int64{}, streamed: map[string]bool{},
	}
}

func (c *codexClient) run(ctx context.Context, l *link) error {
	if err := l.SendRequestNoResult(ctx, "initialize", object{"clientInfo": object{"name": "abx", "version": contract.Version}}); err != nil {
		return err
	}
	if err := l.SendNotification(ctx, "initialized", nil); err != nil {
		return err
	}
	params, err := c.threadParams(ctx, l)
	if err != nil {
		return err
	}
	type opened struct{ Thread struct{ ID string } }
	thread, err := opened{}, errConversationLost
	if c.request.Conversation != "" {
		params["threadId"], params["excludeTurns"] = c.request.Conversation, true
		thread, err = acp.SendRequest[opened](l.Connection, ctx, "thread/resume", params)
	}
	fresh := err != nil
	if fresh && !c.request.Compact {
		delete(params, "threadId")
		delete(params, "excludeTurns")
		thread, err = acp.SendRequest[opened](l.Connection, ctx, "thread/start", params)
	}
	if err != nil {
		return err
	}
	c.sink.Opened(thread.Thread.ID)
	c.mu.Lock()
	c.thread = thread.Thread.ID
	interrupted := c.interrupted
	c.mu.Unlock()

	method, turn := "thread/compact/start", object{"threadId": thread.Thread.ID}
	if !c.request.Compact {
		// A thread takes its instructions when it starts. New ones must come in a message.
		method, turn["input"] = "turn/start", []object{{"type": "text", "text": c.request.opening(!fresh && !c.request.Briefed, fresh)}}
		if c.request.Effort != "" {
			turn["effort"] = c.request.Effort
		}
	}
	if interrupted {
		return context.Canceled
	}
	if err := l.SendRequestNoResult(ctx, method, turn); err != nil {
		return err
	}
	select {
	case err := <-c.outcome:
		return err
	case <-l.Done():
	case <-ctx.Done():
	}
	select {
	case err := <-c.outcome:
		return err
	default:
		return errors.New("codex hung up")
	}
}

// threadParams carries the settings inside the protocol, so that no secret is in an argument or a variable.
func (c *codexClient) threadParams(ctx context.Context, l *link) (object, error) {
	own, err := acp.SendRequest[struct {
		Config struct {
			Provider string                     `json:"model_provider"`
			Shell    struct{ Exclude []string } `json:"shell_environment_policy"`
		}
	}](l.Connection, ctx, "config/read", object{})
	if err != nil {
		return nil, err
	}
	keys := []string{"CODEX_API_KEY", "OPENAI_API_KEY"}
	config := object{"shell_environment_policy.exclude": slices.Concat(own.Config.Shell.Exclude, keys)}
	params := object{"cwd": c.request.Dir, "approvalPolicy": "never", "sandbox": "danger-full-access", "config": config}
	// This mode of codex reads a key from the environment only for a provider that says so.
	key := slices.IndexFunc(keys, func(name string) bool { return c.variable(name) != "" })
	if base := c.variable("OPENAI_BASE_URL"); own.Config.Provider == "" && (key >= 0 || base != "") {
		provider := object{"name": "abx", "base_url": cmp.Or(base, "https://api.openai.com/v1"), "wire_api": "responses"}
		if key >= 0 {
			provider["env_key"] = keys[key]
		}
		config["model_providers.abx"], params["modelProvider"] = provider, "abx"
	}
	for _, server := range c.request.Servers {
		entry := object{"url": server.URL}
		if len(server.Headers) > 0 {
			entry["http_headers"] = server.Headers
		}
		config["mcp_servers."+server.Label] = entry
	}
	if c.request.Model != "" {
		params["model"] = c.request.Model
	}
	if c.request.Instructions != "" {
		params["developerInstructions"] = c.request.Instructions
	}
	return params, nil
}

func (c *codexClient) interrupt(ctx context.Context, l *link) bool {
	c.mu.Lock()
	c.interrupted = true
	thread, turn := c.thread, c.turns[c.thread]
	c.mu.Unlock()
	return turn != "" && l.SendRequestNoResult(ctx, "turn/interrupt", object{"threadId": thread, "turnId": turn}) == nil
}

type codexTokens struct{ TotalTokens, InputTokens, CachedInputTokens, CacheWriteInputTokens, OutputTokens, ReasoningOutputTokens int64 }

type codexItem struct {
	Type, ID, Status, Text string
	Summary                []string

	Command, Cwd, AggregatedOutput string
	ExitCode                       *int

	Server, Tool       string
	Arguments, Changes json.RawMessage
	Result             struct{ Content []struct{ Text string } }
	Error              struct{ Message string }

	Query, Path, Prompt string
	ReceiverThreadIDs   []string
}

// handle knows no request, since codex is told to ask for no approval.
func (c *codexClient) handle(method string, params json.RawMessage) (any, bool) {
	var n struct {
		ThreadID, TurnID, ItemID, Delta string
		SummaryIndex                    int
		Item                            codexItem
		TokenUsage                      struct{ Total, Last codexTokens }
		Turn                            struct {
			ID, Status string
			Error      struct {
				Message        string
				CodexErrorInfo json.RawMessage
			}
		}
	}
	_ = json.Unmarshal(params, &n) // A member of another type than ours is left out.
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.thread == "" || n.ThreadID == "" {
		return nil, false
	}
	agent := n.ThreadID
	if agent == c.thread {
		agent = ""
	}
	switch method {
	case "turn/started":
		if c.turns[n.ThreadID] = n.Turn.ID; agent != "" {
			// Its turn may start before the call that made it is reported.
			c.sink.Spawned(agent, "", "", c.task)
		}
	case "item/agentMessage/delta", "item/reasoning/summaryTextDelta":
		c.streamed[n.ItemID] = true
		c.sink.Text(agent, n.ItemID, method != "item/agentMessage/delta", n.Delta)
	case "item/reasoning/summaryPartAdded":
		if n.SummaryIndex > 0 {
			c.sink.Text(agent, n.ItemID, true, "\n\n")
		}
	case "item/commandExecution/outputDelta":
		c.sink.Output(agent, n.ItemID, n.Delta)
	case "item/started", "item/completed":
		c.item(agent, n.Item, method == "item/completed")
	case "thread/tokenUsage/updated":
		// The total covers the whole conversation, and is told again after a resume.
		if total, last := n.TokenUsage.Total.TotalTokens, n.TokenUsage.Last; total != c.totals[n.ThreadID] {
			if c.totals[n.ThreadID] = total; n.TurnID == c.turns[n.ThreadID] {
				c.sink.Usage(agent, Usage{last.InputTokens, last.CachedInputTokens, last.CacheWriteInputTokens, last.OutputTokens, last.ReasoningOutputTokens})
			}
		}
	case "turn/completed":
		delete(c.turns, n.ThreadID)
		var outcome error
		if n.Turn.Status != "completed" {
			outcome = classify(cmp.Or(n.Turn.Error.Message, "codex ended the turn as "+n.Turn.Status), string(n.Turn.Error.CodexErrorInfo))
		}
		if agent != "" {
			c.sink.Returned(agent, outcome)
		} else if len(c.outcome) == 0 {
			c.outcome <- outcome
		}
	}
	return nil, false
}

func (c *codexClient) item(agent string, item codexItem, done bool) {
	call := Call{Key: item.ID, Done: done, Failed: item.Status == "failed" || item.Status == "declined"}
	builtIn := func(name string, arguments object) {
		call.Name = name
		call.Arguments, _ = json.Marshal(arguments) // They came from JSON.
	}
	switch item.Type {
	case "agentMessage", "reasoning":
		if done && !c.streamed[item.ID] {
			c.sink.Text(agent, item.ID, item.Type == "reasoning", item.Text+strings.Join(item.Summary, "\n\n"))
		}
		delete(c.streamed, item.ID)
		return
	case "commandExecution":
		call.Command, call.Dir, call.Output, call.ExitCode = item.Command, item.Cwd, item.AggregatedOutput, item.ExitCode
	case "mcpToolCall":
		var texts []string
		for _, part := range item.Result.Content {
			texts = append(texts, part.Text)
		}
		call.Server, call.Name, call.Arguments = item.Server, item.Tool, item.Arguments
		call.Output, call.Error = strings.Join(texts, "\n"), item.Error.Message
	case "fileChange":
		builtIn("apply_patch", object{"changes": item.Changes})
	case "webSearch":
		builtIn("web_search", object{"query": item.Query})
	case "imageView":
		builtIn("view_image", object{"path": item.Path})
	case "collabAgentToolCall":
		builtIn(item.Tool, object{"prompt": item.Prompt, "agents": item.ReceiverThreadIDs})
	default:
		return
	}
	c.sink.Tool(agent, call)
	if item.Tool == "spawnAgent" && item.Type == "collabAgentToolCall" {
		c.task = item.Prompt
		for _, child := range item.ReceiverThreadIDs {
			if _, seen := c.totals[child]; !seen {
				c.sink.Spawned(child, agent, "", item.Prompt)
			}
		}
	}
}
