package agent

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"
	"unicode/utf8"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/driver"
)

// open begins an item, which ends the prose before it.
func (t *transcript) open(th *thread, key string, item api.Item) *openItem {
	t.closeProse(th, api.Completed, "commentary")
	item.ID, item.TurnID, item.Status, item.Label = newID("item_"), th.turn.ID, api.InProgress, processLabel("redaction_best_effort")
	o := &openItem{item: item, key: key, index: th.count, began: time.Now(), stream: &scrubStream{scrubber: t.secrets}}
	th.count++
	t.change(o, api.ItemAdded, api.ItemChange{Item: &item})
	return o
}

func (t *transcript) change(o *openItem, kind api.EventType, change api.ItemChange) {
	if change.OutputIndex = &o.index; change.Item == nil {
		switch change.ItemID = o.item.ID; o.item.Type {
		case api.ItemMessage:
			change.ContentIndex = new(0)
		case api.ItemReasoning:
			change.SummaryIndex = new(0)
		}
	}
	t.emit(api.Event{Type: kind, TurnID: o.item.TurnID, ItemChange: change})
}

// proseEvents has the part's type and the events of a message or of reasoning.
type proseEvents struct {
	part                             string
	added, delta, textDone, partDone api.EventType
}

func eventsOf(kind api.ItemType) proseEvents {
	if kind == api.ItemReasoning {
		return proseEvents{"summary_text", api.SummaryPartAdded, api.SummaryTextDelta, api.SummaryTextDone, api.SummaryPartDone}
	}
	return proseEvents{"output_text", api.ContentPartAdded, api.OutputTextDelta, api.OutputTextDone, api.ContentPartDone}
}

// extend sends more of an item's text or output.
func (t *transcript) extend(o *openItem, kind api.EventType, delta string, last bool) {
	if o.length > maxItem {
		return
	}
	delta = o.stream.next(delta, last)
	room := maxItem - o.length
	if o.length += utf8.RuneCountInString(delta); o.length > maxItem {
		delta = clip(delta, room) + cutNotice
	}
	if o.shown.WriteString(delta); delta != "" && o.item.Type != api.ItemToolCall {
		t.change(o, kind, api.ItemChange{Delta: delta})
	}
}

func (t *transcript) Text(agent, key string, reasoning bool, delta string) {
	if delta == "" {
		return
	}
	t.locked(func() {
		th, item := t.thread(agent, "", "", ""), api.Item{Type: api.ItemMessage, Role: "assistant", Phase: "commentary", Content: []api.Part{}}
		if reasoning {
			item = api.Item{Type: api.ItemReasoning, Summary: []api.Part{}}
		}
		events := eventsOf(item.Type)
		if th.prose == nil || th.prose.key != key || th.prose.item.Type != item.Type {
			th.prose = t.open(th, key, item)
			t.change(th.prose, events.added, api.ItemChange{Part: &api.Part{Type: events.part}})
		}
		t.extend(th.prose, events.delta, delta, false)
	})
}

func (t *transcript) closeProse(th *thread, status api.Status, phase string) {
	o := th.prose
	if o == nil {
		return
	}
	th.prose = nil
	events := eventsOf(o.item.Type)
	t.extend(o, events.delta, "", true)
	part, item := api.Part{Type: events.part, Text: o.shown.String()}, o.item
	if item.Status = status; item.Type == api.ItemMessage {
		item.Content, item.Phase = []api.Part{part}, phase
	} else {
		item.Summary = []api.Part{part}
	}
	t.change(o, events.textDone, api.ItemChange{Text: part.Text})
	t.change(o, events.partDone, api.ItemChange{Part: &part})
	t.change(o, api.ItemDone, api.ItemChange{Item: &item})
}

// describe fills in what a call is. A subagent's calls are all of one type.
func (t *transcript) describe(item *api.Item, call driver.Call, ofSubagent bool) {
	name, arguments := clip(t.clean(call.Name), maxName), call.Arguments
	switch {
	case ofSubagent && call.Command != "":
		item.Type, item.ToolName = api.ItemToolCall, "shell"
		arguments, _ = json.Marshal(map[string]string{"command": call.Command}) // Strings always encode.
	case ofSubagent:
		item.Type, item.ToolName = api.ItemToolCall, name
	case call.Command != "":
		item.Type, item.Command, item.Cwd = api.ItemCommand, t.clean(call.Command), t.clean(call.Dir)
		return
	default:
		item.Type, item.ServerLabel, item.Name = api.ItemMCPCall, cmp.Or(clip(t.clean(call.Server), maxName), t.runtime), name
	}
	// Written anew, JSON has a secret in a form that the scrubber knows.
	var value any
	decoder := json.NewDecoder(strings.NewReader(string(arguments)))
	if decoder.UseNumber(); decoder.Decode(&value) != nil {
		value = struct{}{}
	}
	arguments, _ = json.Marshal(value) // It came from JSON.
	if item.Arguments = json.RawMessage(t.clean(string(arguments))); !json.Valid(item.Arguments) {
		item.Arguments, _ = json.Marshal(string(item.Arguments))
	}
}

func (t *transcript) Tool(agent string, call driver.Call) {
	t.locked(func() {
		th := t.thread(agent, "", "", "")
		o := th.calls[call.Key]
		if th.done[call.Key] {
			return
		}
		if o == nil || call.Done {
			var item api.Item
			if t.describe(&item, call, agent != ""); o == nil {
				o = t.open(th, call.Key, item)
				th.calls[call.Key] = o
			} else if item.Type == o.item.Type {
				t.describe(&o.item, call, agent != "")
			}
		}
		if more, follows := strings.CutPrefix(call.Output, o.reported.String()); follows {
			t.output(o, more)
		}
		if call.Done {
			t.closeCall(th, o, call)
		}
	})
}

func (t *transcript) Output(agent, key, delta string) {
	t.locked(func() {
		if th := t.threads[t.subagentID(agent)]; th != nil && th.calls[key] != nil {
			t.output(th.calls[key], delta)
		}
	})
}

func (t *transcript) output(o *openItem, delta string) {
	if o.item.Type != api.ItemMCPCall && o.length <= maxItem {
		o.reported.WriteString(delta)
		t.extend(o, api.CommandOutputDelta, delta, false)
	}
}

// closeCall prefers the output of the last report, since the deltas may have missed some.
func (t *transcript) closeCall(th *thread, o *openItem, call driver.Call) {
	delete(th.calls, o.key)
	th.done[o.key] = true
	t.extend(o, api.CommandOutputDelta, "", true)
	item := o.item
	item.Status, item.Output, item.Error = api.Completed, cmp.Or(t.clean(call.Output), o.shown.String()), t.clean(call.Error)
	if call.Failed || call.ExitCode != nil && *call.ExitCode != 0 {
		item.Status = api.Failed
	}
	if item.Type == api.ItemCommand && call.Done {
		item.ExitCode, item.DurationMS = call.ExitCode, new(time.Since(o.began).Milliseconds())
	}
	t.change(o, api.ItemDone, api.ItemChange{Item: &item})
}
