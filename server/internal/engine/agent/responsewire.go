package agent

import (
	"encoding/json"
	"slices"
	"strings"

	api "github.com/agent-sandbox-go/abx/contract/agents"
)

// showResponse puts a turn of the log in the shape of a response.
func (l *sessionLog) showResponse(r *response) (*api.Response, error) {
	shown, turn := r.Response, l.shownTurn(r.Turn)
	shown.Status, shown.CompletedAt, shown.Usage, shown.Output = turn.Status, turn.CompletedAt, turn.Usage, l.itemsOf(r.Turn)
	for i, item := range shown.Output {
		shown.Output[i] = outputItem(item, l.session().Session.Label.Runtime)
	}
	if shown.Error = turn.Error; turn.Error != nil && turn.Error.Code != "rate_limit_exceeded" {
		// SDKs know few codes here, so the turn's own becomes the type.
		shown.Error = &api.Failure{Code: "server_error", Type: turn.Error.Code, Message: turn.Error.Message}
	}
	return &shown, nil
}

func outputItem(item api.Item, runtime string) api.Item {
	if item.Type == api.ItemMCPCall && item.ServerLabel == runtime {
		item.Type, item.ToolName, item.ServerLabel, item.Name = api.ItemToolCall, item.Name, "", ""
	}
	if item.Arguments != nil {
		item.Arguments, _ = json.Marshal(string(item.Arguments)) // A string always encodes.
	}
	item.Content = slices.Clone(item.Content)
	for i := range item.Content {
		item.Content[i].Annotations = []struct{}{}
	}
	prefix := map[api.ItemType]string{api.ItemMessage: "msg_", api.ItemReasoning: "rs_", api.ItemMCPCall: "mcp_", api.ItemCommand: "cmd_", api.ItemToolCall: "tc_"}
	item.ID, item.TurnID, item.Label = strings.Replace(item.ID, "item_", prefix[item.Type], 1), "", api.Label{}
	return item
}

// ResponseEvents follows a response to its end. The events are numbered from its
// start, so they are the same whenever they are read. Those up to after are left out.
func (c *Caller) ResponseEvents(id string, after int) (*Stream[api.ResponseEvent], error) {
	var r *response
	first, err := read(c, inResponse(id, func(l *sessionLog, found *response) (uint64, error) {
		r = found
		first := l.turns().get(r.Turn).First
		_, err := l.keeps(first - 1)
		return first, err
	}))
	if err != nil {
		return nil, err
	}
	count := 0
	return newStream(c, r.Session, first-1, func(l *sessionLog, event *api.Event, _ bool, out *[]api.ResponseEvent) (last bool) {
		if event.TurnID != r.Turn {
			return false
		}
		for _, translated := range l.responseEvents(r, event) {
			if translated.SequenceNumber = count; count > after {
				*out = append(*out, translated)
			}
			count++
		}
		return event.Turn != nil && event.Turn.CompletedAt != nil
	})
}

func (l *sessionLog) responseEvents(r *response, event *api.Event) []api.ResponseEvent {
	translated := api.ResponseEvent{ItemChange: event.ItemChange, Type: api.EventType(strings.Replace(string(event.Type), "agent.session.turn.", "response.", 1))}
	switch event.Type {
	case api.TurnCreated:
		begun := r.Response
		begun.Status = api.InProgress
		return []api.ResponseEvent{{Type: api.ResponseCreated, Response: &begun}, {Type: api.ResponseInProgress, Response: &begun}}
	case api.TurnCompleted, api.TurnFailed, api.TurnCancelled:
		if translated.Response, _ = l.showResponse(r); event.Type == api.TurnCancelled {
			translated.Type = api.ResponseIncomplete
		}
	case api.ItemAdded, api.ItemDone:
		translated.Type = api.EventType(strings.Replace(string(translated.Type), ".item.", ".output_item.", 1))
		translated.Item = new(outputItem(*event.Item, r.Response.Label.Runtime))
	case api.OutputTextDelta, api.OutputTextDone:
		translated.ItemID, translated.Logprobs = strings.Replace(event.ItemID, "item_", "msg_", 1), []struct{}{}
	case api.ContentPartAdded, api.ContentPartDone:
		translated.ItemID, translated.Part.Annotations = strings.Replace(event.ItemID, "item_", "msg_", 1), []struct{}{}
	case api.SummaryPartAdded, api.SummaryTextDelta, api.SummaryTextDone, api.SummaryPartDone:
		translated.ItemID = strings.Replace(event.ItemID, "item_", "rs_", 1)
	default:
		return nil
	}
	return []api.ResponseEvent{translated}
}
