package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/turns"
)

const (
	maxPrompt = 1 << 20
	// maxSessionMetadata is in bytes. Every turn copies the metadata into the log twice.
	maxSessionMetadata = 64 << 10
	// maxParts bounds the messages of an input and their parts, each of which costs memory beyond its text.
	maxParts = 10_000
)

// inSession turns work on a listed session into work for [read] or [write].
func inSession[T any](c *Caller, id string, work func(*sessions.Log) (T, error)) func(*store.Tx) (T, error) {
	return func(t *store.Tx) (none T, err error) {
		l, err := c.logs.OpenListed(t, id)
		if err != nil {
			return none, err
		}
		return work(l)
	}
}

// CreateSession makes a session, and submits its input.
func (c *Caller) CreateSession(params *api.SessionParams) (*api.Session, error) {
	prompt, _, err := promptOf("input", params.Input, false)
	if err != nil {
		return nil, err
	}
	size := 0
	for key, value := range params.Metadata {
		size += len(key) + len(value)
	}
	if size > maxSessionMetadata {
		return nil, shape.Invalid("metadata", "may have up to %d bytes of keys and values", maxSessionMetadata)
	}
	return submitting(c, func(t *store.Tx, q turns.Editor) (*api.Session, error) {
		id, err := store.Once(t, []string{"session receipts"}, params.IdempotencyKey, params, func() (string, error) {
			s, err := c.describeSession(t, params)
			if err != nil {
				return "", err
			}
			l, err := c.logs.Create(t, sessions.Prefix, s)
			if err == nil && params.Input != nil {
				_, err = c.submit(q, l, prompt, false)
			}
			return s.Session.ID, err
		})
		if err != nil {
			return nil, err
		}
		l, err := c.logs.Open(t, id)
		if err != nil {
			return nil, err
		}
		return l.Session().Show(), nil
	})
}

// sessionAgent returns the saved agent that a request names, or else a new one.
func (c *Caller) sessionAgent(t *store.Tx, params *api.SessionParams) (*definition, error) {
	if params.AgentID == "" {
		return c.newDefinition(params.Agent.Runtime, shape.OrEmpty(params.Agent.Model))
	}
	d, err := definitionTable(t).Find(params.AgentID)
	return d, shape.About("agent_id", err)
}

// describeSession checks a request, and returns the session that it asks for.
func (c *Caller) describeSession(t *store.Tx, params *api.SessionParams) (*sessions.Record, error) {
	d, err := c.sessionAgent(t, params)
	if err != nil {
		return nil, err
	}
	if err := c.change(d, "agent.", &params.Agent); err != nil {
		return nil, err
	}
	d.Agent.ID = cmp.Or(d.Agent.ID, shape.OrEmpty(d.Agent.Name), d.Agent.Label.Runtime)
	s := &sessions.Record{Session: api.Session{Agent: d.Agent}, Headers: d.Headers}
	shape.UpdateMetadata(&s.Session.Metadata, params.Metadata)

	given := params.Environment
	vaultIDs := params.VaultIDs
	switch {
	case !slices.Contains([]string{"", shape.SelfHosted, "none"}, given.Type) && (given.Type != openAIHosted || given.ID == ""):
		return nil, shape.Invalid("environment.type", "must be %s or none, or come with the environment_id of an environment", shape.SelfHosted)
	case given.RemoteURL != "" || len(given.CapabilityDirectories) > 0:
		return nil, shape.Invalid("environment", "takes no remote_url or capability_directories here")
	case given.ID != "" && given.ID != shape.DefaultEnvironment:
		bound, err := environmentTable(t).Find(given.ID)
		if err != nil {
			return nil, shape.About("environment.id", err)
		}
		own := bound.Environment.WorkspaceDirectory
		if asked, _ := c.workspace("", cmp.Or(given.WorkspaceDirectory, own)); given.WorkspaceDirectory != "" && asked != own {
			return nil, shape.Invalid("environment.workspace_directory", "must be left out, since %s has %s", given.ID, own)
		}
		given.WorkspaceDirectory = own
		s.Env = bound.Env
		vaultIDs = slices.Concat(bound.Environment.VaultIDs, vaultIDs)
	}
	s.Session.Environment.ID = given.ID
	if s.Session.Environment.WorkspaceDirectory, err = c.workspace("environment.workspace_directory", given.WorkspaceDirectory); err != nil {
		return nil, err
	}
	if s.Session.VaultIDs, err = checkVaults(t, vaultIDs); err != nil {
		return nil, err
	}
	s.Pairs, err = pairTools(t, d.Agent.Tools, s.Session.VaultIDs)
	return s, err
}

// promptOf joins the texts of the user's messages. With withInstructions, system and developer
// messages are accepted too, and their texts are returned as instructions.
func promptOf(param string, messages []api.Message, withInstructions bool) (prompt, instructions string, err error) {
	var said, ordered []string
	parts := 0
	for i, message := range messages {
		parts += max(1, len(message.Content))
		if parts > maxParts {
			return "", "", shape.Invalid(param, "may have up to %d messages or parts; join their texts", maxParts)
		}
		texts := &said
		if withInstructions && (message.Role == "system" || message.Role == "developer") {
			texts = &ordered
		} else if message.Role != "" && message.Role != "user" {
			return "", "", shape.Invalid(fmt.Sprintf("%s[%d].role", param, i), "cannot be %q here, since the agent keeps its own history", shape.Clip(message.Role, 100))
		}
		for j, part := range message.Content {
			if part.Type != "input_text" && part.Type != "text" {
				return "", "", shape.Invalid(fmt.Sprintf("%s[%d].content[%d].type", param, i, j), "must be input_text; put other files in the workspace")
			}
			*texts = append(*texts, part.Text)
		}
	}
	prompt = strings.Join(said, "\n")
	if messages != nil && strings.TrimSpace(prompt) == "" {
		return "", "", shape.Invalid(param, "needs some text from the user")
	}
	return prompt, strings.Join(ordered, "\n\n"), shape.CheckLength(param, &prompt, maxPrompt)
}

// Sessions lists the sessions.
func (c *Caller) Sessions(params *api.SessionListParams) (*api.List[api.Session], error) {
	return read(c, func(t *store.Tx) (*api.List[api.Session], error) {
		return sessions.List(t, params)
	})
}

// Session describes a session.
func (c *Caller) Session(id string) (*api.Session, error) {
	return read(c, inSession(c, id, func(l *sessions.Log) (*api.Session, error) { return l.Session().Show(), nil }))
}

// UpdateSession replaces a session's metadata.
func (c *Caller) UpdateSession(id string, params *api.SessionUpdateParams) (*api.Session, error) {
	return write(c, inSession(c, id, func(l *sessions.Log) (*api.Session, error) {
		shape.UpdateMetadata(&l.Session().Session.Metadata, params.Metadata)
		l.Save()
		return l.Session().Show(), shape.CheckMetadata(params.Metadata)
	}))
}

// DeleteSession removes a session, and returns when its processes are gone.
func (c *Caller) DeleteSession(id string) (*api.Deleted, error) {
	cancelled, err := submitting(c, func(t *store.Tx, q turns.Editor) ([]*turns.Job, error) {
		l, err := c.logs.OpenListed(t, id)
		if err != nil {
			return nil, err
		}
		cancelled := q.Cancel(l, func(int, *turns.Job) bool { return true })
		l.Discard()
		return cancelled, nil
	})
	if err != nil {
		return nil, err
	}
	turns.Await(cancelled)
	return shape.Deleted(id, "agent.session"), nil
}

// Post cancels the running turn, queues a new one, or both.
func (c *Caller) Post(id string, params *api.InputParams) error {
	return c.queue.Update(c.owner, func(t *store.Tx, q turns.Editor) error {
		l, err := c.logs.OpenListed(t, id)
		if err != nil {
			return err
		}
		cancel, messages, err := readInput(params)
		if err != nil {
			return err
		}
		prompt, _, err := promptOf("input", messages, false)
		if err != nil {
			return err
		}
		_, err = store.Once(t, []string{"of", id, "receipts"}, params.IdempotencyKey, params, func() (string, error) {
			if cancel {
				q.Cancel(l, func(place int, _ *turns.Job) bool { return place == 0 })
			}
			if messages == nil {
				return "", nil
			}
			_, err := c.submit(q, l, prompt, false)
			return "", err
		})
		return err
	})
}

func readInput(params *api.InputParams) (cancel bool, messages []api.Message, err error) {
	messages = slices.Clone(params.Input)
	for i, event := range params.Events {
		param := fmt.Sprintf("events[%d].", i)
		switch kind := "agent.session." + api.EventType(strings.TrimPrefix(string(event.Type), "agent.session.")); {
		case kind == api.InputCancel:
			cancel = true
		case kind != api.InputMessage:
			return false, nil, shape.Invalid(param+"type", "must be %s or %s", api.InputMessage, api.InputCancel)
		case len(event.Input) == 0:
			return false, nil, shape.Invalid(param+"input", "is needed")
		default:
			messages = append(messages, event.Input...)
		}
	}
	if !cancel && messages == nil {
		return false, nil, shape.Invalid("events", "needs a message or a cancel")
	}
	return cancel, messages, nil
}

// Events follows a session until it is idle with nothing newer. after is an event's
// number or id, 0 for all that is kept, or empty for the present.
func (c *Caller) Events(id, after string) (*Stream[api.Event], error) {
	return c.logs.Events(c.owner, id, after, false)
}

// History follows a session from its creation until it is idle, which it may be at once.
func (c *Caller) History(id string) (*Stream[api.Event], error) {
	return c.logs.Events(c.owner, id, "0", true)
}
