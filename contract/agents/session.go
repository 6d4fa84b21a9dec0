package agents

import "encoding/json"

// Session is a conversation with an agent, which runs one turn at a time.
type Session struct {
	ID           string `json:"id"`
	Object       string `json:"object"`
	CreatedAt    int64  `json:"created_at"`
	LastActiveAt int64  `json:"last_active_at"`
	// Status is in_progress while a turn is queued or running, and else idle.
	Status      Status             `json:"status"`
	Agent       Agent              `json:"agent"`
	Environment SessionEnvironment `json:"environment"`
	Metadata    map[string]string  `json:"metadata"`
	VaultIDs    []string           `json:"vault_ids"`
	// Usage is the sum over all turns.
	Usage Usage `json:"usage"`
	// Error is always null, since only turns fail.
	Error *string `json:"error"`
	// RequiredActions is always empty, since the agent asks for no approval.
	RequiredActions []struct{} `json:"required_actions"`
	Label           Label      `json:"x_agent_sandbox"`
}

// SessionEnvironment is where a session works. A request gives an ID, a directory or neither.
type SessionEnvironment struct {
	// Type is self_hosted.
	Type string `json:"type,omitzero"`
	// ID is an environment's.
	ID                 string `json:"id,omitzero"`
	WorkspaceDirectory string `json:"workspace_directory,omitzero"`
	// RemoteURL and CapabilityDirectories are always empty.
	RemoteURL             string   `json:"remote_url"`
	CapabilityDirectories []string `json:"capability_directories,omitzero"`
}

// SessionParams describe a new session.
type SessionParams struct {
	// AgentID names a saved agent.
	AgentID string `json:"agent_id,omitzero"`
	// Agent is the whole agent, or with AgentID what differs from the saved one.
	Agent       AgentParams        `json:"agent,omitzero"`
	Environment SessionEnvironment `json:"environment,omitzero"`
	// Input, if any, starts a turn.
	Input    []Message         `json:"input,omitzero"`
	Metadata map[string]string `json:"metadata,omitzero"`
	VaultIDs []string          `json:"vault_ids,omitzero"`
	// IdempotencyKey makes a repeat of this request return the same session.
	IdempotencyKey string `json:"-"`
}

// SessionUpdateParams replace a session's metadata.
type SessionUpdateParams struct {
	Metadata map[string]string `json:"metadata,omitzero"`
}

// SessionListParams choose a page of sessions.
type SessionListParams struct {
	ListParams
	AgentID string `json:"agent_id,omitzero"`
	// Metadata are pairs that a session must have.
	Metadata map[string]string `json:"metadata,omitzero"`
}

// InputParams queue a turn, cancel the running one, or both. The cancel comes first.
type InputParams struct {
	// Input is short for one message event.
	Input  []Message    `json:"input,omitzero"`
	Events []InputEvent `json:"events,omitzero"`
	// IdempotencyKey makes a repeat of this request do nothing.
	IdempotencyKey string `json:"-"`
}

// InputEvent is a message or a cancel.
type InputEvent struct {
	Type  EventType `json:"type"`
	Input []Message `json:"input,omitzero"`
}

// StreamParams say where a session's stream begins.
type StreamParams struct {
	// After is the id of the last event that was received, or "0" for all. Absent means the present.
	After string `json:"after,omitzero"`
}

// Turn is an agent's work on one input.
type Turn struct {
	ID          string   `json:"id"`
	Object      string   `json:"object"`
	SessionID   string   `json:"session_id"`
	AgentID     string   `json:"agent_id"`
	SubagentID  *string  `json:"subagent_id"`
	Status      Status   `json:"status"`
	CreatedAt   int64    `json:"created_at"`
	StartedAt   *int64   `json:"started_at"`
	CompletedAt *int64   `json:"completed_at"`
	Error       *Failure `json:"error"`
	Usage       *Usage   `json:"usage"`
	Label       Label    `json:"x_agent_sandbox"`
}

// ItemType says which fields of an [Item] are set.
type ItemType string

// The types of items.
const (
	ItemMessage   ItemType = "message"           // Role, Phase, Content
	ItemReasoning ItemType = "reasoning"         // Summary
	ItemCommand   ItemType = "command_execution" // Command, Cwd, Output, ExitCode, DurationMS
	ItemMCPCall   ItemType = "mcp_call"          // ServerLabel, Name, Arguments, Output, Error
	ItemToolCall  ItemType = "tool_call"         // ToolName, Arguments, Output
)

// Item is something that an agent said or did.
type Item struct {
	ID     string   `json:"id"`
	Type   ItemType `json:"type"`
	TurnID string   `json:"turn_id,omitzero"`
	Status Status   `json:"status"`

	Role string `json:"role,omitzero"`
	// Phase is final_answer for the message that ends a turn, and commentary for the others.
	Phase   string `json:"phase,omitzero"`
	Content []Part `json:"content,omitzero"`
	Summary []Part `json:"summary,omitzero"`

	Command    string `json:"command,omitzero"`
	Cwd        string `json:"cwd,omitzero"`
	ExitCode   *int   `json:"exit_code,omitzero"`
	DurationMS *int64 `json:"duration_ms,omitzero"`

	// ServerLabel is an MCP server's, or the runtime for a tool of its own.
	ServerLabel string `json:"server_label,omitzero"`
	Name        string `json:"name,omitzero"`
	ToolName    string `json:"tool_name,omitzero"`
	// Arguments are any JSON. In a response they are a string that holds JSON.
	Arguments json.RawMessage `json:"arguments,omitzero"`
	Output    string          `json:"output,omitzero"`
	Error     string          `json:"error,omitzero"`

	Label Label `json:"x_agent_sandbox,omitzero"`
}

// MarshalJSON writes every field that the item's type has, the unset ones too.
func (i Item) MarshalJSON() ([]byte, error) {
	type fields Item
	nullable := func(text string) *string {
		if text == "" {
			return nil
		}
		return &text
	}
	switch i.Type {
	case ItemCommand:
		return json.Marshal(struct {
			fields
			Command    string  `json:"command"`
			Cwd        *string `json:"cwd"`
			ExitCode   *int    `json:"exit_code"`
			DurationMS *int64  `json:"duration_ms"`
			Output     string  `json:"output"`
		}{fields(i), i.Command, nullable(i.Cwd), i.ExitCode, i.DurationMS, i.Output})
	case ItemMCPCall, ItemToolCall:
		return json.Marshal(struct {
			fields
			Arguments json.RawMessage `json:"arguments"`
			Output    *string         `json:"output"`
			Error     *string         `json:"error"`
		}{fields(i), i.Arguments, nullable(i.Output), nullable(i.Error)})
	}
	return json.Marshal(fields(i))
}

// Artifact is a frozen copy of a file that changed in the workspace during a turn.
type Artifact struct {
	ID            string `json:"id"`
	Object        string `json:"object"`
	CreatedAt     int64  `json:"created_at"`
	SessionID     string `json:"session_id"`
	TurnID        string `json:"turn_id"`
	EnvironmentID string `json:"environment_id"`
	// Path starts with /workspace/, wherever the directory really is.
	Path      string `json:"path"`
	SizeBytes int64  `json:"size_bytes"`
	Label     Label  `json:"x_agent_sandbox"`
}

// ArtifactListParams choose a page of artifacts.
type ArtifactListParams struct {
	ListParams
	EnvironmentID string `json:"environment_id,omitzero"`
}

// Trace is the timing of a finished turn, without its content.
type Trace struct {
	ID        string `json:"id"`
	Object    string `json:"object"`
	CreatedAt int64  `json:"created_at"`
	SessionID string `json:"session_id"`
	// OTLP is an export request in OpenTelemetry's JSON encoding.
	OTLP  json.RawMessage `json:"otlp"`
	Label Label           `json:"x_agent_sandbox"`
}

// Subagent is a helper that an agent started.
type Subagent struct {
	// ID is the runtime's own.
	ID            string  `json:"id"`
	Object        string  `json:"object"`
	SessionID     string  `json:"session_id"`
	ParentAgentID string  `json:"parent_agent_id"`
	Name          *string `json:"name"`
	Instructions  []Part  `json:"instructions"`
	// Status is active or closed.
	Status   Status `json:"status"`
	OpenedAt int64  `json:"opened_at"`
	ClosedAt *int64 `json:"closed_at"`
	Label    Label  `json:"x_agent_sandbox"`
}
