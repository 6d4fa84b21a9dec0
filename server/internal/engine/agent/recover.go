package agent

import api "github.com/agent-sandbox-go/abx/contract/agents"

// recover fails the turns that an earlier server left unfinished, forgets the responses that
// were to last only as long as its calls, and takes up its deliveries.
func (e *Engine) recover() error {
	var owners []string
	if err := e.transact(false, "", func(t *tx) error {
		if bucket := t.bolt.Bucket([]byte("owners")); bucket != nil {
			return bucket.ForEachBucket(func(name []byte) error { owners = append(owners, string(name)); return nil })
		}
		return nil
	}); err != nil {
		return err
	}
	for _, owner := range owners {
		if err := e.transact(true, owner, func(t *tx) error {
			for _, prefix := range []string{sessionPrefix, conversationPrefix} {
				for s := range t.sessions(prefix).all {
					l := t.log(s.Session.ID)
					for _, id := range s.Unfinished {
						if stored := l.turns().get(id); stored.Turn.SubagentID == nil {
							stored.Mark.Kill()
							l.end(l.abandon(stored, errInterrupted), nil)
						}
					}
				}
			}
			for r := range t.responses().all {
				if !r.Response.Store {
					t.log(r.Session).forget(r)
				}
			}
			for _, id := range t.hooks().ids() {
				t.committed = append(t.committed, func() { e.dispatch(owner, id, false) })
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// abandon closes what the log has open of a turn that nobody is recording, and returns the turn as failed.
func (l *sessionLog) abandon(stored *turn, cause error) api.Turn {
	secrets := newScrubber(true)
	if stored.Turn.Status == api.Queued {
		return endTurn(stored.Turn, cause, secrets)
	}
	t := &transcript{
		secrets: secrets, send: func(change func(*sessionLog)) { change(l) }, abort: func(error) {},
		threads: map[string]*thread{}, subagents: map[string]*api.Subagent{},
	}
	for s := range l.subagents().all {
		t.subagents[s.ID] = s
	}
	open := map[string]*openItem{}
	for _, id := range l.session().Unfinished {
		unfinished := l.turns().get(id).Turn
		if id != stored.Turn.ID && unfinished.SubagentID == nil {
			continue
		}
		th := &thread{turn: unfinished, calls: map[string]*openItem{}, done: map[string]bool{}}
		t.threads[orEmpty(unfinished.SubagentID)] = th
		for index, item := range l.itemsOf(id) {
			if item.Status != api.InProgress {
				continue
			}
			o := &openItem{item: item, key: item.ID, index: index, stream: &scrubStream{scrubber: secrets}}
			if open[item.ID] = o; item.Type == api.ItemMessage || item.Type == api.ItemReasoning {
				th.prose = o
			} else {
				th.calls[o.key] = o
			}
		}
	}
	_, newest := l.span()
	for sequence := stored.First; sequence <= newest && len(open) > 0; sequence++ {
		if event := l.entries().get(eventKey(sequence)).Event; open[event.ItemID] != nil {
			open[event.ItemID].shown.WriteString(event.Delta)
		}
	}
	return t.close(cause)
}
