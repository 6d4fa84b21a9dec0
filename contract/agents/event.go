package agents

import "encoding/json"

// EventType names an event of a session, a response or a webhook.
type EventType string

// What a caller sends to a session.
const (
	InputMessage EventType = "agent.session.input.message"
	InputCancel  EventType = "agent.session.input.cancel"
)

// The events of a session. The first four also reach webhooks.
const (
	SessionCreated    EventType = "agent.session.created"
	SessionInProgress EventType = "agent.session.in_progress"
	SessionIdle       EventType = "agent.session.idle"
	// SessionFailed only reaches webhooks, where it stands for [TurnFailed].
	SessionFailed EventType = "agent.session.failed"

	TurnCreated    EventType = "agent.session.turn.created"
	TurnInProgress EventType = "agent.session.turn.in_progress"
	TurnCompleted  EventType = "agent.session.turn.completed"
	TurnFailed     EventType = "agent.session.turn.failed"
	TurnCancelled  EventType = "agent.session.turn.cancelled"

	ItemAdded          EventType = "agent.session.turn.item.added"
	ItemDone           EventType = "agent.session.turn.item.done"
	ContentPartAdded   EventType = "agent.session.turn.content_part.added"
	ContentPartDone    EventType = "agent.session.turn.content_part.done"
	OutputTextDelta    EventType = "agent.session.turn.output_text.delta"
	OutputTextDone     EventType = "agent.session.turn.output_text.done"
	SummaryPartAdded   EventType = "agent.session.turn.reasoning_summary_part.added"
	SummaryPartDone    EventType = "agent.session.turn.reasoning_summary_part.done"
	SummaryTextDelta   EventType = "agent.session.turn.reasoning_summary_text.delta"
	SummaryTextDone    EventType = "agent.session.turn.reasoning_summary_text.done"
	CommandOutputDelta EventType = "agent.output.command_execution_output.delta"

	SubagentCreated EventType = "agent.session.subagent.created"
	SubagentActive  EventType = "agent.session.subagent.active"
	SubagentClosed  EventType = "agent.session.subagent.closed"
)

// The events of a response. Those about parts and reasoning are a session's, with
// "response." in place of "agent.session.turn.".
const (
	ResponseCreated    EventType = "response.created"
	ResponseInProgress EventType = "response.in_progress"
	ResponseItemAdded  EventType = "response.output_item.added"
	ResponseTextDelta  EventType = "response.output_text.delta"
	ResponseItemDone   EventType = "response.output_item.done"
	ResponseCompleted  EventType = "response.completed"
	ResponseFailed     EventType = "response.failed"
	// ResponseIncomplete ends a response that was cancelled.
	ResponseIncomplete EventType = "response.incomplete"
)

// ItemChange is the part of an event that is about one item.
type ItemChange struct {
	Item         *Item  `json:"item,omitzero"`
	ItemID       string `json:"item_id,omitzero"`
	OutputIndex  *int   `json:"output_index,omitzero"`
	ContentIndex *int   `json:"content_index,omitzero"`
	SummaryIndex *int   `json:"summary_index,omitzero"`
	Part         *Part  `json:"part,omitzero"`
	Delta        string `json:"delta,omitzero"`
	Text         string `json:"text,omitzero"`
}

// Event is an entry of a session's log. Its type says which fields are set.
type Event struct {
	Type EventType `json:"type"`
	// EventID is what [StreamParams.After] takes.
	EventID   string    `json:"event_id"`
	SessionID string    `json:"session_id"`
	TurnID    string    `json:"turn_id,omitzero"`
	Session   *Session  `json:"session,omitzero"`
	Turn      *Turn     `json:"turn,omitzero"`
	Usage     *Usage    `json:"usage,omitzero"`
	Subagent  *Subagent `json:"subagent,omitzero"`
	ItemChange
}

// MarshalJSON gives the last event of a turn its usage even if that is null.
func (e Event) MarshalJSON() ([]byte, error) {
	type fields Event
	if e.Turn == nil || e.Turn.CompletedAt == nil {
		return json.Marshal(fields(e))
	}
	return json.Marshal(struct {
		fields
		Usage *Usage `json:"usage"`
	}{fields(e), e.Usage})
}

// ResponseEvent is an event of a response's stream.
type ResponseEvent struct {
	Type EventType `json:"type"`
	// SequenceNumber counts from 0, and is what [ResponseStreamParams.StartingAfter] takes.
	SequenceNumber int `json:"sequence_number"`
	// StreamID is the one that the response was given on a WebSocket.
	StreamID string    `json:"stream_id,omitzero"`
	Response *Response `json:"response,omitzero"`
	ItemChange
	// Logprobs is empty in the events about text, and absent elsewhere.
	Logprobs []struct{} `json:"logprobs,omitzero"`
}
