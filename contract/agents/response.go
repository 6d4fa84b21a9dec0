package agents

import "strings"

// Response is one turn of a conversation that has no session in sight.
type Response struct {
	ID                 string            `json:"id"`
	Object             string            `json:"object"`
	CreatedAt          int64             `json:"created_at"`
	CompletedAt        *int64            `json:"completed_at"`
	Status             Status            `json:"status"`
	Error              *Failure          `json:"error"`
	Model              string            `json:"model"`
	Instructions       *string           `json:"instructions"`
	PreviousResponseID *string           `json:"previous_response_id"`
	Background         bool              `json:"background"`
	Store              bool              `json:"store"`
	Metadata           map[string]string `json:"metadata"`
	Tools              []ResponseTool    `json:"tools"`
	Output             []Item            `json:"output"`
	Usage              *Usage            `json:"usage"`
	// ToolChoice is always auto.
	ToolChoice string `json:"tool_choice"`
	// ParallelToolCalls is always true.
	ParallelToolCalls bool `json:"parallel_tool_calls"`
	// Temperature, TopP, IncompleteDetails and AccessPrograms are always null.
	Temperature       *float64  `json:"temperature"`
	TopP              *float64  `json:"top_p"`
	IncompleteDetails *struct{} `json:"incomplete_details"`
	AccessPrograms    *struct{} `json:"access_programs"`
	Label             Label     `json:"x_agent_sandbox"`
}

// OutputText returns the text of the response's messages, with a line break between two.
func (r *Response) OutputText() string {
	var texts []string
	for _, item := range r.Output {
		for _, part := range item.Content {
			texts = append(texts, part.Text)
		}
	}
	return strings.Join(texts, "\n")
}

// ResponseParams ask for a response.
type ResponseParams struct {
	// Model is a saved agent's id, a runtime, or a model for the runtime.
	Model        string    `json:"model"`
	Runtime      string    `json:"runtime,omitzero"`
	Input        []Message `json:"input"`
	Instructions string    `json:"instructions,omitzero"`
	// PreviousResponseID continues a conversation, and must be its newest response.
	PreviousResponseID string `json:"previous_response_id,omitzero"`
	// Background returns at once, without waiting for the turn.
	Background bool `json:"background,omitzero"`
	// Store, if false, stops and forgets the response when the call ends.
	Store     *bool             `json:"store,omitzero"`
	Metadata  map[string]string `json:"metadata,omitzero"`
	Reasoning *Reasoning        `json:"reasoning,omitzero"`
	Tools     []ResponseTool    `json:"tools,omitzero"`
	// IdempotencyKey makes a repeat of this request return the same response.
	IdempotencyKey string `json:"-"`
}

// ResponseTool is an MCP server that a response may call.
type ResponseTool struct {
	// Type is mcp.
	Type        string `json:"type"`
	ServerLabel string `json:"server_label"`
	ServerURL   string `json:"server_url"`
	// Headers have values that read back as ***.
	Headers map[string]string `json:"headers,omitzero"`
	// Authorization is a bearer token, and reads back among Headers.
	Authorization string `json:"authorization,omitzero"`
}

// ResponseStreamParams say where a response's stream begins.
type ResponseStreamParams struct {
	// StartingAfter is the sequence number of the last event that was received. Absent means from the start.
	StartingAfter *int `json:"starting_after,omitzero"`
}

// CompactParams name a conversation by its newest response, from which it then goes on.
type CompactParams struct {
	PreviousResponseID string `json:"previous_response_id"`
}

// Compaction is what an agent said while it shortened a conversation.
type Compaction struct {
	ID        string `json:"id"`
	Object    string `json:"object"`
	CreatedAt int64  `json:"created_at"`
	Output    []Item `json:"output"`
	Usage     Usage  `json:"usage"`
	Label     Label  `json:"x_agent_sandbox"`
}
