package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/coder/acp-go-sdk"

	"github.com/agent-sandbox-go/abx/contract"
)

// acpClient drives an agent over the Agent Client Protocol. It offers no files and no
// terminal, since the agent is in the sandbox and has its own.
type acpClient struct {
	request Request
	sink    Sink

	mu sync.Mutex
	// session is set once the prompt is on its way. What comes before is replayed history.
	session     acp.SessionId
	interrupted bool
	calls       map[string]*acpCall
	counted     bool // usage came with the updates
}

func newACP(request Request, sink Sink) *acpClient {
	return &acpClient{request: request, sink: sink, calls: map[string]*acpCall{}}
}

// acpSession is the reply to opening a session, in any of the three ways.
type acpSession struct {
	SessionID     acp.SessionId
	ConfigOptions []struct {
		ID, Category string
		Options      []struct{ Value string }
	}
}

func (c *acpClient) run(ctx context.Context, l *link) error {
	hello, err := acp.SendRequest[struct {
		ProtocolVersion   int
		AgentCapabilities struct {
			LoadSession         bool
			SessionCapabilities struct{ Resume *struct{} }
			MCPCapabilities     struct{ HTTP bool }
		}
	}](l.Connection, ctx, acp.AgentMethodInitialize, acp.InitializeRequest{
		ProtocolVersion: acp.ProtocolVersionNumber, ClientInfo: &acp.Implementation{Name: "abx", Version: contract.Version},
	})
	can := hello.AgentCapabilities
	switch {
	case err != nil:
		return err
	case hello.ProtocolVersion != acp.ProtocolVersionNumber:
		return Fail(CodeSandbox, "%s speaks version %d of the Agent Client Protocol, and this server version %d", l.name, hello.ProtocolVersion, acp.ProtocolVersionNumber)
	case len(c.request.Servers) > 0 && !can.MCPCapabilities.HTTP:
		return Fail(CodeSandbox, "%s cannot call MCP servers over HTTP; leave the tools out, or use another runtime", l.name)
	}

	servers, old := c.servers(), acp.SessionId(c.request.Conversation)
	session, err := acpSession{}, errConversationLost
	switch {
	case old == "":
	case can.LoadSession:
		session, err = acp.SendRequest[acpSession](l.Connection, ctx, acp.AgentMethodSessionLoad, acp.LoadSessionRequest{SessionId: old, Cwd: c.request.Dir, McpServers: servers})
	case can.SessionCapabilities.Resume != nil:
		session, err = acp.SendRequest[acpSession](l.Connection, ctx, acp.AgentMethodSessionResume, acp.ResumeSessionRequest{SessionId: old, Cwd: c.request.Dir, McpServers: servers})
	}
	fresh := err != nil
	if session.SessionID = old; fresh {
		if c.request.Compact {
			return err
		}
		if session, err = acp.SendRequest[acpSession](l.Connection, ctx, acp.AgentMethodSessionNew, acp.NewSessionRequest{Cwd: c.request.Dir, McpServers: servers}); err != nil {
			return err
		}
	}
	c.sink.Opened(string(session.SessionID))
	if err := c.chooseModel(ctx, l, session); err != nil {
		return err
	}
	text := c.request.Runtime.CompactPrompt
	if !c.request.Compact {
		text = c.request.opening(fresh || !c.request.Briefed, fresh)
	}
	return c.prompt(ctx, l, session.SessionID, text)
}

// servers carries the headers inside the protocol, where the agent's commands do not see them.
func (c *acpClient) servers() []acp.McpServer {
	servers := []acp.McpServer{}
	for _, server := range c.request.Servers {
		headers := []acp.HttpHeader{}
		for _, name := range slices.Sorted(maps.Keys(server.Headers)) {
			headers = append(headers, acp.HttpHeader{Name: name, Value: server.Headers[name]})
		}
		servers = append(servers, acp.McpServer{Http: &acp.McpServerHttpInline{Type: "http", Name: server.Label, Url: server.URL, Headers: headers}})
	}
	return servers
}

func (c *acpClient) chooseModel(ctx context.Context, l *link, session acpSession) error {
	model := c.request.Model
	if model == "" || c.request.Runtime.ModelFlag != "" {
		return nil
	}
	method, params := "session/set_model", map[string]string{"sessionId": string(session.SessionID), "modelId": model}
	for _, option := range session.ConfigOptions {
		if option.Category != "model" {
			continue
		}
		// A model may be named without its provider, if only one has it.
		var fitting []string
		for _, choice := range option.Options {
			if choice.Value == model || strings.HasSuffix(choice.Value, "/"+model) {
				fitting = append(fitting, choice.Value)
			}
		}
		if len(fitting) == 1 {
			model = fitting[0]
		}
		method, params = acp.AgentMethodSessionSetConfigOption, map[string]string{"sessionId": params["sessionId"], "configId": option.ID, "value": model}
		break
	}
	err := l.SendRequestNoResult(ctx, method, params)
	if refusal, ok := errors.AsType[*acp.RequestError](err); ok && !l.ended() {
		return Fail("invalid_request", "%s refused the model %q (%s); name one that it has, or %[1]s for its default", l.name, model, refusal.Message)
	}
	return err
}

func (c *acpClient) prompt(ctx context.Context, l *link, session acp.SessionId, text string) error {
	c.mu.Lock()
	c.session = session
	interrupted := c.interrupted
	c.mu.Unlock()
	if interrupted {
		return context.Canceled
	}
	reply, err := acp.SendRequest[struct {
		StopReason acp.StopReason
		Usage      *acpUsage
	}](l.Connection, ctx, acp.AgentMethodSessionPrompt, acp.PromptRequest{SessionId: session, Prompt: []acp.ContentBlock{acp.TextBlock(text)}})
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if reply.Usage != nil && !c.counted {
		c.sink.Usage("", reply.Usage.usage())
	}
	switch reply.StopReason {
	case acp.StopReasonMaxTokens:
		return Fail("context_length_exceeded", "the agent reached its limit of tokens")
	case acp.StopReasonMaxTurnRequests:
		return Fail("session_budget_exceeded", "the agent reached its limit of requests to the model")
	case acp.StopReasonCancelled:
		return Fail("internal_error", "the agent cancelled the turn by itself")
	}
	return nil
}

func (c *acpClient) interrupt(ctx context.Context, l *link) bool {
	c.mu.Lock()
	c.interrupted = true
	session := c.session
	c.mu.Unlock()
	return session != "" && l.SendNotification(ctx, acp.AgentMethodSessionCancel, acp.CancelNotification{SessionId: session}) == nil
}

func (c *acpClient) handle(method string, params json.RawMessage) (any, bool) {
	if method != acp.ClientMethodSessionUpdate && method != acp.ClientMethodSessionRequestPermission {
		return nil, false
	}
	var message struct {
		SessionID        acp.SessionId
		Update, ToolCall acpUpdate
		Options          []acp.PermissionOption
	}
	_ = json.Unmarshal(params, &message) // A member of another type than ours is left out.
	c.mu.Lock()
	defer c.mu.Unlock()
	if method == acp.ClientMethodSessionUpdate {
		c.update(message.SessionID, message.Update)
		return nil, true
	}
	// Some agents announce a call in no other way.
	message.ToolCall.SessionUpdate = "tool_call"
	c.update(message.SessionID, message.ToolCall)
	// The sandbox is the boundary, so all is allowed. Once is preferred, since always edits the agent's settings.
	for _, kind := range []acp.PermissionOptionKind{acp.PermissionOptionKindAllowOnce, acp.PermissionOptionKindAllowAlways} {
		for _, option := range message.Options {
			if option.Kind == kind && !c.interrupted {
				return acp.RequestPermissionResponse{Outcome: acp.RequestPermissionOutcome{Selected: &acp.RequestPermissionOutcomeSelected{OptionId: option.OptionId}}}, true
			}
		}
	}
	return acp.RequestPermissionResponse{Outcome: acp.RequestPermissionOutcome{Cancelled: &acp.RequestPermissionOutcomeCancelled{}}}, true
}

func (c *acpClient) update(session acp.SessionId, u acpUpdate) {
	if c.session == "" {
		return
	}
	agent := u.Meta.ParentToolCallID
	if session != c.session {
		agent = cmp.Or(agent, string(session))
	}
	if parent := c.calls[u.Meta.ParentToolCallID]; parent != nil && !parent.spawned {
		parent.spawned = true
		c.sink.Spawned(agent, "", cmp.Or(u.Meta.SubagentType, parent.input.SubagentType), parent.input.Prompt)
	}
	switch u.SessionUpdate {
	case "agent_message_chunk", "agent_thought_chunk":
		var content struct{ Text string }
		if json.Unmarshal(u.Content, &content) == nil && content.Text != "" {
			c.sink.Text(agent, u.MessageID, u.SessionUpdate == "agent_thought_chunk", content.Text)
		}
		if u.Meta.Usage != nil {
			c.counted = true
			c.sink.Usage(agent, u.Meta.Usage.usage())
		}
	case "tool_call", "tool_call_update":
		c.updateCall(agent, u)
	}
}
