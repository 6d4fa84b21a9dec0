package turns

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"
	"unicode/utf8"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/driver"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

// open begins an item. It first closes the message or reasoning that is open, if any.
func (t *transcript) open(th *thread, key string, item api.Item) *openItem {
	t.closeProse(th, api.Completed, "commentary")
	item.ID = store.NewID("item_")
	item.TurnID = th.turn.ID
	item.Status = api.InProgress
	item.Label = shape.ProcessLabel("redaction_best_effort")
	o := &openItem{item: item, key: key, index: th.count, began: time.Now(), stream: t.secrets.Stream()}
	th.count++
	t.change(o, api.ItemAdded, api.ItemChange{Item: &item})
	return o
}

func (t *transcript) change(o *openItem, kind api.EventType, change api.ItemChange) {
	change.OutputIndex = &o.index
	if change.Item == nil {
		change.ItemID = o.item.ID
		switch o.item.Type {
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
	delta = o.stream.Next(delta, last)
	room := maxItem - o.length
	o.length += utf8.RuneCountInString(delta)
	if o.length > maxItem {
		delta = shape.Clip(delta, room) + cutNotice
	}
	o.shown.WriteString(delta)
	if delta != "" && o.item.Type != api.ItemToolCall {
		t.change(o, kind, api.ItemChange{Delta: delta})
	}
}

func (t *transcript) Text(agent, key string, reasoning bool, delta string) {
	if delta == "" {
		return
	}
	t.locked(func() {
		th := t.thread(agent, "", "", "")
		item := api.Item{Type: api.ItemMessage, Role: "assistant", Phase: "commentary", Content: []api.Part{}}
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
	part := api.Part{Type: events.part, Text: o.shown.String()}
	item := o.item
	item.Status = status
	if item.Type == api.ItemMessage {
		item.Content = []api.Part{part}
		item.Phase = phase
	} else {
		item.Summary = []api.Part{part}
	}
	t.change(o, events.textDone, api.ItemChange{Text: part.Text})
	t.change(o, events.partDone, api.ItemChange{Part: &part})
	t.change(o, api.ItemDone, api.ItemChange{Item: &item})
}

// describe fills in what a call is. A subagent's calls are all of one type.
func (t *transcript) describe(item *api.Item, call driver.Call, ofSubagent bool) {
	name := shape.Clip(t.clean(call.Name), shape.MaxName)
	arguments := call.Arguments
	switch {
	case ofSubagent && call.Command != "":
		item.Type = api.ItemToolCall
		item.ToolName = "shell"
		arguments, _ = json.Marshal(map[string]string{"command": call.Command}) // Strings always encode.
	case ofSubagent:
		item.Type = api.ItemToolCall
		item.ToolName = name
	case call.Command != "":
		item.Type = api.ItemCommand
		item.Command = t.clean(call.Command)
		item.Cwd = t.clean(call.Dir)
		return
	default:
		item.Type = api.ItemMCPCall
		item.ServerLabel = cmp.Or(shape.Clip(t.clean(call.Server), shape.MaxName), t.runtime)
		item.Name = name
	}
	// JSON can escape a secret in many ways. Decoding and encoding it again gives the one that the scrubber looks for.
	var value any
	decoder := json.NewDecoder(strings.NewReader(string(arguments)))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		value = struct{}{}
	}
	arguments, _ = json.Marshal(value) // It came from JSON.
	item.Arguments = json.RawMessage(t.clean(string(arguments)))
	if !json.Valid(item.Arguments) {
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
			t.describe(&item, call, agent != "")
			if o == nil {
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
	item.Status = api.Completed
	item.Output = cmp.Or(t.clean(call.Output), o.shown.String())
	item.Error = t.clean(call.Error)
	if call.Failed || call.ExitCode != nil && *call.ExitCode != 0 {
		item.Status = api.Failed
	}
	if item.Type == api.ItemCommand && call.Done {
		item.ExitCode = call.ExitCode
		item.DurationMS = new(time.Since(o.began).Milliseconds())
	}
	t.change(o, api.ItemDone, api.ItemChange{Item: &item})
}
