package sessions

import (
	"encoding/json"
	"slices"
	"strings"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

// Response is what the request for a response said. Its status and output come from its turn, in the log.
type Response struct {
	Response      api.Response
	Session, Turn string
	Input         []api.Item
}

// Responses returns the owner's responses.
func Responses(t *store.Tx) store.Table[Response] {
	return store.TableOf[Response](t, "response", "responses")
}

// ResponseID returns the id of the response that a turn answers.
func ResponseID(turnID string) string { return strings.Replace(turnID, "turn_", "resp_", 1) }

// OpenResponse returns a response and the session that holds it.
func (ls *Logs) OpenResponse(t *store.Tx, id string) (*Log, *Response, error) {
	r, err := Responses(t).Find(id)
	if err != nil {
		return nil, nil, err
	}
	return ls.log(t, r.Session), r, nil
}

// Forget removes a response, and the session too if it was the last.
func (l *Log) Forget(r *Response) {
	Responses(l.Tx).Delete(r.Response.ID)
	l.Session().Responses--
	l.Save()
	if l.Session().Responses == 0 {
		l.Discard()
	}
}

// ForgetUnstored removes the responses that were made with store set to false, and that an earlier server left behind.
func (ls *Logs) ForgetUnstored(t *store.Tx) {
	for r := range Responses(t).All {
		if !r.Response.Store {
			ls.log(t, r.Session).Forget(r)
		}
	}
}

// ShowResponse puts a turn of the log in the shape of a response.
func (l *Log) ShowResponse(r *Response) *api.Response {
	shown := r.Response
	turn := l.ShownTurn(r.Turn)
	shown.Status = turn.Status
	shown.CompletedAt = turn.CompletedAt
	shown.Usage = turn.Usage
	shown.Output = l.ItemsOf(r.Turn)
	for i, item := range shown.Output {
		shown.Output[i] = outputItem(item, l.Session().Session.Label.Runtime)
	}
	shown.Error = turn.Error
	if turn.Error != nil && turn.Error.Code != "rate_limit_exceeded" {
		// SDKs know few codes here, so the turn's own becomes the type.
		shown.Error = &api.Failure{Code: "server_error", Type: turn.Error.Code, Message: turn.Error.Message}
	}
	return &shown
}

func outputItem(item api.Item, runtime string) api.Item {
	if item.Type == api.ItemMCPCall && item.ServerLabel == runtime {
		item.Type = api.ItemToolCall
		item.ToolName = item.Name
		item.ServerLabel = ""
		item.Name = ""
	}
	if item.Arguments != nil {
		item.Arguments, _ = json.Marshal(string(item.Arguments)) // A string always encodes.
	}
	item.Content = slices.Clone(item.Content)
	for i := range item.Content {
		item.Content[i].Annotations = []struct{}{}
	}
	prefix := map[api.ItemType]string{api.ItemMessage: "msg_", api.ItemReasoning: "rs_", api.ItemMCPCall: "mcp_", api.ItemCommand: "cmd_", api.ItemToolCall: "tc_"}
	item.ID = strings.Replace(item.ID, "item_", prefix[item.Type], 1)
	item.TurnID = ""
	item.Label = api.Label{}
	return item
}

// ResponseEvents follows a response to its end. The events are numbered from its
// start, so they are the same whenever they are read. Those up to after are left out.
func (ls *Logs) ResponseEvents(owner, id string, after int) (*Stream[api.ResponseEvent], error) {
	var r *Response
	var first uint64
	err := ls.db.View(owner, func(t *store.Tx) error {
		l, found, err := ls.OpenResponse(t, id)
		if err != nil {
			return err
		}
		r = found
		first = l.Turn(r.Turn).First
		_, err = l.keeps(first - 1)
		return err
	})
	if err != nil {
		return nil, err
	}
	count := 0
	return newStream(ls, owner, r.Session, first-1, func(l *Log, event *api.Event, _ bool, out *[]api.ResponseEvent) (last bool) {
		if event.TurnID != r.Turn {
			return false
		}
		for _, translated := range l.responseEvents(r, event) {
			translated.SequenceNumber = count
			if count > after {
				*out = append(*out, translated)
			}
			count++
		}
		return event.Turn != nil && event.Turn.CompletedAt != nil
	})
}

func (l *Log) responseEvents(r *Response, event *api.Event) []api.ResponseEvent {
	kind := strings.Replace(string(event.Type), "agent.session.turn.", "response.", 1)
	translated := api.ResponseEvent{ItemChange: event.ItemChange, Type: api.EventType(kind)}
	switch event.Type {
	case api.TurnCreated:
		begun := r.Response
		begun.Status = api.InProgress
		return []api.ResponseEvent{{Type: api.ResponseCreated, Response: &begun}, {Type: api.ResponseInProgress, Response: &begun}}
	case api.TurnCompleted, api.TurnFailed, api.TurnCancelled:
		translated.Response = l.ShowResponse(r)
		if event.Type == api.TurnCancelled {
			translated.Type = api.ResponseIncomplete
		}
	case api.ItemAdded, api.ItemDone:
		translated.Type = api.EventType(strings.Replace(string(translated.Type), ".item.", ".output_item.", 1))
		translated.Item = new(outputItem(*event.Item, r.Response.Label.Runtime))
	case api.OutputTextDelta, api.OutputTextDone:
		translated.ItemID = strings.Replace(event.ItemID, "item_", "msg_", 1)
		translated.Logprobs = []struct{}{}
	case api.ContentPartAdded, api.ContentPartDone:
		translated.ItemID = strings.Replace(event.ItemID, "item_", "msg_", 1)
		translated.Part.Annotations = []struct{}{}
	case api.SummaryPartAdded, api.SummaryTextDelta, api.SummaryTextDone, api.SummaryPartDone:
		translated.ItemID = strings.Replace(event.ItemID, "item_", "rs_", 1)
	default:
		return nil
	}
	return []api.ResponseEvent{translated}
}
