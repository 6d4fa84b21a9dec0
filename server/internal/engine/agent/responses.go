package agent

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/turns"
)

// inResponse turns work on a response, and on the session that holds it, into work for [read].
func inResponse[T any](c *Caller, id string, work func(*sessions.Log, *sessions.Response) (T, error)) func(*store.Tx) (T, error) {
	return func(t *store.Tx) (none T, err error) {
		l, r, err := c.logs.OpenResponse(t, id)
		if err != nil {
			return none, err
		}
		return work(l, r)
	}
}

func showResponse(l *sessions.Log, r *sessions.Response) (*api.Response, error) {
	return l.ShowResponse(r), nil
}

// conversation returns the session to continue after a response, which must be its newest.
func (c *Caller) conversation(t *store.Tx, previous string) (*sessions.Log, error) {
	l, _, err := c.logs.OpenResponse(t, previous)
	if err != nil {
		return nil, shape.About("previous_response_id", err)
	}
	if latest := l.Session().Latest; latest != previous {
		return nil, shape.About("previous_response_id", contract.ErrResponseNotLatest.Errorf("the conversation has gone on to %s", latest))
	}
	return l, nil
}

// CreateResponse queues a turn, and returns at once.
func (c *Caller) CreateResponse(params *api.ResponseParams) (*api.Response, error) {
	switch {
	case strings.TrimSpace(params.Model) == "":
		return nil, shape.Invalid("model", "is needed: a saved agent's id, a runtime or a model")
	case params.Input == nil:
		return nil, shape.Invalid("input", "is needed")
	case params.Background && params.Store != nil && !*params.Store:
		return nil, shape.Invalid("background", "needs store, since the response is fetched later")
	}
	return submitting(c, func(t *store.Tx, q turns.Editor) (*api.Response, error) {
		id, err := store.Once(t, []string{"response receipts"}, params.IdempotencyKey, params, func() (string, error) { return c.respond(t, q, params) })
		if err != nil {
			return nil, err
		}
		return inResponse(c, id, showResponse)(t)
	})
}

// respond stores a response and queues its turn, in a new conversation or the one that it continues.
func (c *Caller) respond(t *store.Tx, q turns.Editor, params *api.ResponseParams) (id string, err error) {
	prompt, ordered, err := promptOf("input", params.Input, true)
	if err := cmp.Or(err, shape.CheckMetadata(params.Metadata)); err != nil {
		return "", err
	}
	var l *sessions.Log
	s := &sessions.Record{}
	if params.PreviousResponseID != "" {
		if l, err = c.conversation(t, params.PreviousResponseID); err != nil {
			return "", err
		}
		s = l.Session()
	}
	d, err := c.respondent(t, params, ordered, s.Session.Agent.Label.Runtime)
	if err != nil {
		return "", err
	}
	// A response has no vaults, so this only refuses a tool that asks for a credential.
	if _, err := pairTools(t, d.Agent.Tools, nil); err != nil {
		return "", err
	}
	s.Session.Agent = d.Agent
	s.Headers = d.Headers
	if l == nil {
		if s.Session.Environment.WorkspaceDirectory, err = c.workspace(settingPrefix+"RESPONSES_WORKSPACE", c.settings.responsesWorkspace); err != nil {
			return "", err
		}
		if l, err = c.logs.Create(t, sessions.ConversationPrefix, s); err != nil {
			return "", err
		}
	}
	if err := l.RememberHeaders(s.Headers); err != nil {
		return "", err
	}
	j, err := c.submit(q, l, prompt, false)
	if err != nil {
		return "", err
	}
	r := c.newResponse(params, &d.Agent, j, len(q.Jobs(l)) > 0)
	s.Latest = r.Response.ID
	s.Responses = s.Responses + 1
	l.Save()
	sessions.Responses(t).Put(r.Response.ID, r)
	return r.Response.ID, nil
}

// respondent returns the agent that a request asks for. ordered is the text of its system and developer
// messages, and continued is the runtime of the conversation so far, if any.
func (c *Caller) respondent(t *store.Tx, params *api.ResponseParams, ordered, continued string) (d *definition, err error) {
	var changes api.AgentParams
	if strings.HasPrefix(params.Model, "agent_") {
		d = definitionTable(t).Get(params.Model)
		if d == nil {
			return nil, shape.About("model", contract.ErrModelNotFound.Errorf("there is no saved agent %q", shape.Clip(params.Model, 100)))
		}
	} else {
		runtime := params.Runtime
		if c.settings.runtimes.Find(params.Model) == nil {
			runtime = cmp.Or(runtime, continued)
		}
		if d, err = c.newDefinition(runtime, params.Model); err != nil {
			return nil, err
		}
		d.Agent.ID = d.Agent.Label.Runtime
		changes.Model = &params.Model
	}
	if continued != "" && d.Agent.Label.Runtime != continued {
		return nil, shape.Invalid("model", "asks for %s, and the conversation is with %s", d.Agent.Label.Runtime, continued)
	}
	all := slices.DeleteFunc([]string{shape.OrEmpty(d.Agent.Instructions), params.Instructions, ordered}, func(text string) bool { return text == "" })
	changes.Instructions = new(strings.Join(all, "\n\n"))
	if c.TakesEffort(d.Agent.Label.Runtime) {
		changes.Reasoning = params.Reasoning
	}
	for _, tool := range params.Tools {
		transport := api.Transport{Type: "http", ServerURL: tool.ServerURL, Headers: tool.Headers}
		if token := strings.TrimPrefix(strings.TrimSpace(tool.Authorization), "Bearer "); token != "" {
			transport.Authorization = "Bearer " + token
		}
		changes.Tools = append(changes.Tools, api.Tool{Type: tool.Type, ServerLabel: tool.ServerLabel, Transport: transport})
	}
	if err := c.change(d, "", &changes); err != nil {
		// The tools of a response have no transport object, so the error must not name one.
		refusal := contract.AsError(err)
		refusal.Param = strings.Replace(refusal.Param, "transport.", "", 1)
		refusal.Message = strings.Replace(refusal.Message, "transport.", "", 1)
		return nil, refusal
	}
	return d, nil
}

func (e *Engine) newResponse(params *api.ResponseParams, agent *api.Agent, j *turns.Job, queued bool) *sessions.Response {
	r := &sessions.Response{Session: j.Turn.SessionID, Turn: j.Turn.ID, Response: api.Response{
		ID: sessions.ResponseID(j.Turn.ID), Object: "response", CreatedAt: j.Turn.CreatedAt, Model: params.Model,
		Instructions: shape.OrNull(j.Secrets.Text(params.Instructions)), PreviousResponseID: shape.OrNull(params.PreviousResponseID),
		Background: params.Background, Store: params.Store == nil || *params.Store, Tools: []api.ResponseTool{}, Output: []api.Item{},
		ToolChoice: "auto", ParallelToolCalls: true, Label: shape.ProcessLabel("response_is_cli_turn"),
	}}
	label := &r.Response.Label
	label.Runtime = agent.Label.Runtime
	label.ModelResolved = new(e.modelOf(agent) != "")
	if *label.ModelResolved {
		label.Differences = append(label.Differences, "model_passthrough")
	}
	if queued {
		label.Differences = append(label.Differences, "queued_steer")
	}
	shape.UpdateMetadata(&r.Response.Metadata, params.Metadata)
	for _, tool := range agent.Tools {
		r.Response.Tools = append(r.Response.Tools, api.ResponseTool{
			Type: tool.Type, ServerLabel: tool.ServerLabel, ServerURL: tool.Transport.ServerURL, Headers: tool.Transport.Headers,
		})
	}
	for _, message := range params.Input {
		item := api.Item{ID: store.NewID("msg_"), Type: api.ItemMessage, Status: api.Completed, Role: cmp.Or(message.Role, "user"), Content: []api.Part{}}
		for _, part := range message.Content {
			item.Content = append(item.Content, api.Part{Type: "input_text", Text: j.Secrets.Text(part.Text)})
		}
		r.Input = append(r.Input, item)
	}
	return r
}

// Response describes a response as it is now.
func (c *Caller) Response(id string) (*api.Response, error) {
	return read(c, inResponse(c, id, showResponse))
}

// AwaitResponse describes a response once it is over.
func (c *Caller) AwaitResponse(ctx context.Context, id string) (*api.Response, error) {
	r, err := read(c, func(t *store.Tx) (*sessions.Response, error) { return sessions.Responses(t).Find(id) })
	if err != nil {
		return nil, err
	}
	var over *api.Response
	err = c.logs.AwaitTurn(ctx, c.owner, r.Session, r.Turn, func(l *sessions.Log) { over = l.ShowResponse(r) })
	return over, err
}

// InputItems lists the messages that a response was given.
func (c *Caller) InputItems(id string, params *api.ListParams) (*api.List[api.Item], error) {
	return read(c, inResponse(c, id, func(_ *sessions.Log, r *sessions.Response) (*api.List[api.Item], error) {
		var ids []string
		byID := map[string]*api.Item{}
		for i, item := range r.Input {
			ids = append(ids, item.ID)
			byID[item.ID] = &r.Input[i]
		}
		return shape.Page(ids, params, func(id string) *api.Item { return byID[id] })
	}))
}

// Compact has the agent shorten a conversation, and waits for that.
func (c *Caller) Compact(ctx context.Context, params *api.CompactParams) (*api.Compaction, error) {
	if params.PreviousResponseID == "" {
		return nil, shape.Invalid("previous_response_id", "is needed, since only the agent has the conversation")
	}
	j, err := submitting(c, func(t *store.Tx, q turns.Editor) (*turns.Job, error) {
		l, err := c.conversation(t, params.PreviousResponseID)
		if err != nil {
			return nil, err
		}
		if runtime, err := c.findRuntime(l.Session().Session.Label.Runtime); err == nil && !runtime.Compacts() {
			return nil, contract.ErrCompactUnsupported.Errorf("%s has no way to shorten a conversation", runtime.ID)
		}
		return c.submit(q, l, "", true)
	})
	if err != nil {
		return nil, err
	}
	var done *api.Response
	err = c.logs.AwaitTurn(ctx, c.owner, j.Turn.SessionID, j.Turn.ID, func(l *sessions.Log) {
		done = l.ShowResponse(&sessions.Response{Turn: j.Turn.ID})
	})
	if err != nil {
		return nil, err
	}
	if done.Status != api.Completed {
		reason := string(done.Status)
		if done.Error != nil {
			reason = done.Error.Message
		}
		return nil, contract.ErrCompactFailed.Errorf("the conversation was not shortened: %s", reason)
	}
	return &api.Compaction{
		ID: strings.Replace(j.Turn.ID, "turn_", "cmp_", 1), Object: "response.compaction", CreatedAt: j.Turn.CreatedAt, Output: done.Output,
		Usage: *cmp.Or(done.Usage, &api.Usage{}), Label: shape.ProcessLabel("response_is_cli_turn", "summary_not_encrypted_compaction"),
	}, nil
}

// ResponseEvents follows a response to its end, and leaves out the events numbered up to after.
func (c *Caller) ResponseEvents(id string, after int) (*Stream[api.ResponseEvent], error) {
	return c.logs.ResponseEvents(c.owner, id, after)
}

// CancelResponse stops a response, and returns when its processes are gone.
func (c *Caller) CancelResponse(id string) (*api.Response, error) {
	cancelled, err := submitting(c, func(t *store.Tx, q turns.Editor) ([]*turns.Job, error) {
		l, r, err := c.logs.OpenResponse(t, id)
		if err != nil {
			return nil, err
		}
		cancelled := q.Cancel(l, func(_ int, j *turns.Job) bool { return j.Turn.ID == r.Turn })
		if cancelled == nil {
			return nil, contract.ErrNotCancellable.Errorf("%s is %s already", id, l.ShownTurn(r.Turn).Status)
		}
		return cancelled, nil
	})
	if err != nil {
		return nil, err
	}
	turns.Await(cancelled)
	return c.Response(id)
}

// DeleteResponse stops and removes a response. Deleting the last one of a conversation removes the conversation too.
func (c *Caller) DeleteResponse(id string) (*api.Deleted, error) {
	cancelled, err := submitting(c, func(t *store.Tx, q turns.Editor) ([]*turns.Job, error) {
		l, r, err := c.logs.OpenResponse(t, id)
		if err != nil {
			return nil, err
		}
		last := l.Session().Responses == 1
		cancelled := q.Cancel(l, func(_ int, j *turns.Job) bool { return last || j.Turn.ID == r.Turn })
		l.Forget(r)
		return cancelled, nil
	})
	if err != nil {
		return nil, err
	}
	turns.Await(cancelled)
	return &api.Deleted{ID: id, Object: "response", Deleted: true, Label: shape.StateLabel()}, nil
}
