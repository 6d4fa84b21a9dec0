// Package agents has the bodies of the agents group, which runs a coding agent in the
// sandbox behind routes shaped like OpenAI's Agents and Responses APIs.
//
// A type whose name ends in Params is a request. In an update, a nil field keeps its
// value and a pointer to "" clears it. Times are Unix seconds.
package agents

// Label is how an object says that it was made in a sandbox, and not by OpenAI's service.
type Label struct {
	Local bool `json:"local"`
	// Compute is local_process, local_state or none.
	Compute string `json:"compute"`
	// Differences name what behaves otherwise than at OpenAI.
	Differences []string `json:"differences"`
	// Runtime is set on agents, sessions and responses.
	Runtime string `json:"runtime,omitzero"`
	// ModelResolved is set on responses. It is false if the runtime chose the model.
	ModelResolved *bool `json:"model_resolved,omitzero"`
	// DeletedScope is "snapshot" when an artifact is deleted.
	DeletedScope string `json:"deleted_scope,omitzero"`
}

// List is one page. Pass LastID as [ListParams.After] for the next.
type List[T any] struct {
	Object  string  `json:"object"`
	Data    []T     `json:"data"`
	FirstID *string `json:"first_id"`
	LastID  *string `json:"last_id"`
	HasMore bool    `json:"has_more"`
}

// ListParams choose a page.
type ListParams struct {
	// Limit is from 1 to 100. The default is 20.
	Limit int `json:"limit,omitzero"`
	// Order is asc or desc, by creation. The default is desc.
	Order string `json:"order,omitzero"`
	// After is the id that the page follows.
	After string `json:"after,omitzero"`
}

// Deleted confirms a deletion.
type Deleted struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Deleted bool   `json:"deleted"`
	Label   Label  `json:"x_agent_sandbox,omitzero"`
}

// Status is the state of a session, a turn, an item, a subagent or a response.
type Status string

// The states.
const (
	Idle       Status = "idle"
	Queued     Status = "queued"
	InProgress Status = "in_progress"
	Completed  Status = "completed"
	Incomplete Status = "incomplete"
	Failed     Status = "failed"
	Cancelled  Status = "cancelled"
	Active     Status = "active"
	Closed     Status = "closed"
)

// Failure says why a call, a stream, a turn or a response failed.
type Failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// Type is the class of a refusal, such as invalid_request_error. A turn's failure has none.
	Type string `json:"type,omitzero"`
	// Param names the field that was refused.
	Param *string `json:"param"`
	// Suggestion is the remedy.
	Suggestion string `json:"suggestion,omitzero"`
}

// Usage counts tokens, as far as the agent reports them.
type Usage struct {
	InputTokens        int64 `json:"input_tokens"`
	InputTokensDetails struct {
		CachedTokens     int64 `json:"cached_tokens"`
		CacheWriteTokens int64 `json:"cache_write_tokens"`
	} `json:"input_tokens_details"`
	OutputTokens        int64 `json:"output_tokens"`
	OutputTokensDetails struct {
		ReasoningTokens int64 `json:"reasoning_tokens"`
	} `json:"output_tokens_details"`
	TotalTokens int64 `json:"total_tokens"`
}

// Message is input. On the wire a string may stand for a list of messages, or for its content.
type Message struct {
	// Role is user. A response also takes system and developer.
	Role    string `json:"role,omitzero"`
	Content []Part `json:"content"`
}

// Part is a piece of text.
type Part struct {
	// Type is input_text, output_text or summary_text.
	Type string `json:"type"`
	Text string `json:"text"`
	// Annotations is empty in a response's output, and absent elsewhere.
	Annotations []struct{} `json:"annotations,omitzero"`
}

// Text returns input of one message from the user.
func Text(text string) []Message {
	return []Message{{Role: "user", Content: []Part{{Type: "input_text", Text: text}}}}
}
