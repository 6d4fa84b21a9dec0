package agent

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
)

// response is what a request said. The rest of a response is its turn, in the log.
type response struct {
	Response      api.Response
	Session, Turn string
	Input         []api.Item
}

func (t *tx) responses() table[response] { return tableOf[response](t, "response", "responses") }

func responseID(turnID string) string { return strings.Replace(turnID, "turn_", "resp_", 1) }

// inResponse wraps work on a response, and on the session behind it.
func inResponse[T any](id string, work func(*sessionLog, *response) (T, error)) func(*tx) (T, error) {
	return func(t *tx) (none T, err error) {
		r, err := t.responses().find(id)
		if err != nil {
			return none, err
		}
		return work(t.log(r.Session), r)
	}
}

// conversation returns the session that a response is the newest of.
func (t *tx) conversation(previous string) (*sessionLog, error) {
	l, err := inResponse(previous, func(l *sessionLog, _ *response) (*sessionLog, error) {
		if latest := l.session().Latest; latest != previous {
			return nil, contract.ErrResponseNotLatest.Errorf("the conversation has gone on to %s", latest)
		}
		return l, nil
	})(t)
	return l, about("previous_response_id", err)
}

// CreateResponse queues a turn, and returns at once.
func (c *Caller) CreateResponse(params *api.ResponseParams) (*api.Response, error) {
	switch {
	case strings.TrimSpace(params.Model) == "":
		return nil, invalid("model", "is needed: a saved agent's id, a runtime or a model")
	case params.Input == nil:
		return nil, invalid("input", "is needed")
	case params.Background && params.Store != nil && !*params.Store:
		return nil, invalid("background", "needs store, since the response is fetched later")
	}
	return submitting(c, func(t *tx) (*api.Response, error) {
		id, err := t.once([]string{"response receipts"}, params.IdempotencyKey, params, func() (string, error) { return c.respond(t, params) })
		if err != nil {
			return nil, err
		}
		return inResponse(id, (*sessionLog).showResponse)(t)
	})
}

func (c *Caller) respond(t *tx, params *api.ResponseParams) (id string, err error) {
	prompt, ordered, err := promptOf("input", params.Input, true)
	if err := cmp.Or(err, checkMetadata(params.Metadata)); err != nil {
		return "", err
	}
	var l *sessionLog
	s := &session{}
	if params.PreviousResponseID != "" {
		if l, err = t.conversation(params.PreviousResponseID); err != nil {
			return "", err
		}
		s = l.session()
	}
	d, err := c.respondent(t, params, ordered, s.Session.Agent.Label.Runtime)
	if err != nil {
		return "", err
	}
	// A response has no vaults, so this only refuses a tool that asks for a credential.
	if _, err := t.pair(d.Agent.Tools, nil); err != nil {
		return "", err
	}
	s.Session.Agent, s.Headers = d.Agent, d.Headers
	if l == nil {
		if s.Session.Environment.WorkspaceDirectory, err = c.workspace(settingPrefix+"RESPONSES_WORKSPACE", c.settings.responsesWorkspace); err != nil {
			return "", err
		}
		if l, err = t.createSession(conversationPrefix, s); err != nil {
			return "", err
		}
	}
	if err := l.rememberHeaders(s.Headers); err != nil {
		return "", err
	}
	j, err := l.submit(s, prompt, false)
	if err != nil {
		return "", err
	}
	r := c.newResponse(params, &d.Agent, j)
	s.Latest, s.Responses = r.Response.ID, s.Responses+1
	l.save()
	t.responses().put(r.Response.ID, r)
	return r.Response.ID, nil
}

// respondent is the agent that a request asks for. continued is the runtime of the conversation so far, if any.
func (c *Caller) respondent(t *tx, params *api.ResponseParams, ordered, continued string) (d *definition, err error) {
	var changes api.AgentParams
	if strings.HasPrefix(params.Model, "agent_") {
		if d = t.definitions().get(params.Model); d == nil {
			return nil, about("model", contract.ErrModelNotFound.Errorf("there is no saved agent %q", clip(params.Model, 100)))
		}
	} else {
		runtime := params.Runtime
		if c.settings.runtimes.Find(params.Model) == nil {
			runtime = cmp.Or(runtime, continued)
		}
		if d, err = c.newDefinition(runtime, params.Model); err != nil {
			return nil, err
		}
		d.Agent.ID, changes.Model = d.Agent.Label.Runtime, &params.Model
	}
	if continued != "" && d.Agent.Label.Runtime != continued {
		return nil, invalid("model", "asks for %s, and the conversation is with %s", d.Agent.Label.Runtime, continued)
	}
	all := slices.DeleteFunc([]string{orEmpty(d.Agent.Instructions), params.Instructions, ordered}, func(text string) bool { return text == "" })
	if changes.Instructions = new(strings.Join(all, "\n\n")); c.TakesEffort(d.Agent.Label.Runtime) {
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
		// A response's tools are flat.
		refusal := contract.AsError(err)
		refusal.Param, refusal.Message = strings.Replace(refusal.Param, "transport.", "", 1), strings.Replace(refusal.Message, "transport.", "", 1)
		return nil, refusal
	}
	return d, nil
}

func (e *Engine) newResponse(params *api.ResponseParams, agent *api.Agent, j *job) *response {
	r := &response{Session: j.turn.SessionID, Turn: j.turn.ID, Response: api.Response{
		ID: responseID(j.turn.ID), Object: "response", CreatedAt: j.turn.CreatedAt, Model: params.Model,
		Instructions: orNull(j.secrets.text(params.Instructions)), PreviousResponseID: orNull(params.PreviousResponseID),
		Background: params.Background, Store: params.Store == nil || *params.Store, Tools: []api.ResponseTool{}, Output: []api.Item{},
		ToolChoice: "auto", ParallelToolCalls: true, Label: processLabel("response_is_cli_turn"),
	}}
	label := &r.Response.Label
	if label.Runtime, label.ModelResolved = agent.Label.Runtime, new(e.modelOf(agent) != ""); *label.ModelResolved {
		label.Differences = append(label.Differences, "model_passthrough")
	}
	if len(e.queues[r.Session]) > 0 {
		label.Differences = append(label.Differences, "queued_steer")
	}
	updateMetadata(&r.Response.Metadata, params.Metadata)
	for _, tool := range agent.Tools {
		r.Response.Tools = append(r.Response.Tools, api.ResponseTool{Type: tool.Type, ServerLabel: tool.ServerLabel, ServerURL: tool.Transport.ServerURL, Headers: tool.Transport.Headers})
	}
	for _, message := range params.Input {
		item := api.Item{ID: newID("msg_"), Type: api.ItemMessage, Status: api.Completed, Role: cmp.Or(message.Role, "user"), Content: []api.Part{}}
		for _, part := range message.Content {
			item.Content = append(item.Content, api.Part{Type: "input_text", Text: j.secrets.text(part.Text)})
		}
		r.Input = append(r.Input, item)
	}
	return r
}

// Response describes a response as it is now.
func (c *Caller) Response(id string) (*api.Response, error) {
	return read(c, inResponse(id, (*sessionLog).showResponse))
}

// AwaitResponse describes a response once it is over.
func (c *Caller) AwaitResponse(ctx context.Context, id string) (*api.Response, error) {
	r, err := read(c, func(t *tx) (*response, error) { return t.responses().find(id) })
	if err != nil {
		return nil, err
	}
	var over *api.Response
	err = c.awaitTurn(ctx, r.Session, r.Turn, func(l *sessionLog) { over, _ = l.showResponse(r) })
	return over, err
}

// awaitTurn calls ended in a transaction in which the turn is over.
func (c *Caller) awaitTurn(ctx context.Context, session, turnID string, ended func(*sessionLog)) error {
	// From the event before the newest, a turn that is over already is seen to be so.
	before, err := read(c, func(t *tx) (uint64, error) { _, newest := t.log(session).span(); return max(newest, 1) - 1, nil })
	if err != nil {
		return err
	}
	stream, err := newStream(c, session, before, func(l *sessionLog, _ *api.Event, newest bool, _ *[]struct{}) bool {
		over := newest && !slices.Contains(l.session().Unfinished, turnID)
		if over {
			ended(l)
		}
		return over
	})
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err = stream.Next(ctx); errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// CancelResponse stops a response, and returns when its processes are gone.
func (c *Caller) CancelResponse(id string) (*api.Response, error) {
	ending, err := submitting(c, inResponse(id, func(l *sessionLog, r *response) ([]*job, error) {
		ending := l.cancel(func(_ int, j *job) bool { return j.turn.ID == r.Turn })
		if ending == nil {
			return nil, contract.ErrNotCancellable.Errorf("%s is %s already", id, l.shownTurn(r.Turn).Status)
		}
		return ending, nil
	}))
	if err := await(ending, err); err != nil {
		return nil, err
	}
	return c.Response(id)
}

// DeleteResponse stops and removes a response. The last one of a conversation takes that along.
func (c *Caller) DeleteResponse(id string) (*api.Deleted, error) {
	ending, err := submitting(c, inResponse(id, func(l *sessionLog, r *response) ([]*job, error) { return l.forget(r), nil }))
	return &api.Deleted{ID: id, Object: "response", Deleted: true, Label: stateLabel()}, await(ending, err)
}

func (l *sessionLog) forget(r *response) (ending []*job) {
	l.responses().delete(r.Response.ID)
	s := l.session()
	s.Responses--
	ending = l.cancel(func(_ int, j *job) bool { return j.turn.ID == r.Turn || s.Responses == 0 })
	if l.save(); s.Responses == 0 {
		l.discard()
	}
	return ending
}

// InputItems lists the messages that a response was given.
func (c *Caller) InputItems(id string, params *api.ListParams) (*api.List[api.Item], error) {
	return read(c, inResponse(id, func(_ *sessionLog, r *response) (*api.List[api.Item], error) {
		var ids []string
		byID := map[string]*api.Item{}
		for i, item := range r.Input {
			ids, byID[item.ID] = append(ids, item.ID), &r.Input[i]
		}
		return page(ids, params, func(id string) *api.Item { return byID[id] })
	}))
}

// Compact has the agent shorten a conversation, and waits for that.
func (c *Caller) Compact(ctx context.Context, params *api.CompactParams) (*api.Compaction, error) {
	if params.PreviousResponseID == "" {
		return nil, invalid("previous_response_id", "is needed, since only the agent has the conversation")
	}
	j, err := submitting(c, func(t *tx) (*job, error) {
		l, err := t.conversation(params.PreviousResponseID)
		if err != nil {
			return nil, err
		}
		if runtime, err := c.findRuntime(l.session().Session.Label.Runtime); err == nil && !runtime.Compacts() {
			return nil, contract.ErrCompactUnsupported.Errorf("%s has no way to shorten a conversation", runtime.ID)
		}
		return l.submit(l.session(), "", true)
	})
	if err != nil {
		return nil, err
	}
	var done *api.Response
	if err := c.awaitTurn(ctx, j.turn.SessionID, j.turn.ID, func(l *sessionLog) { done, _ = l.showResponse(&response{Turn: j.turn.ID}) }); err != nil {
		return nil, err
	}
	if done.Status != api.Completed {
		return nil, contract.ErrCompactFailed.Errorf("the conversation was not shortened: %s", cmp.Or(done.Error, &api.Failure{Message: string(done.Status)}).Message)
	}
	return &api.Compaction{
		ID: strings.Replace(j.turn.ID, "turn_", "cmp_", 1), Object: "response.compaction", CreatedAt: j.turn.CreatedAt, Output: done.Output,
		Usage: *cmp.Or(done.Usage, &api.Usage{}), Label: processLabel("response_is_cli_turn", "summary_not_encrypted_compaction"),
	}, nil
}
