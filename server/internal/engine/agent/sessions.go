package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
)

const (
	sessionPrefix = "agsess_"
	// conversationPrefix is for the sessions behind responses, which no session route shows.
	conversationPrefix = "conv_"

	maxSessions     = 200
	sessionLifetime = 24 * time.Hour
	// maxSessionMetadata is in bytes. Every turn copies the metadata into the log twice.
	maxSessionMetadata = 64 << 10
	// maxParts bounds the messages of an input, and their parts, which cost more than their text.
	maxParts = 10_000
)

type session struct {
	Session api.Session
	Headers sealed[toolHeaders]
	Env     sealed[variables]
	Pairs   map[string]pairing
	// Conversation is the agent's own id, and Briefed a digest of the instructions that it has.
	Conversation, Briefed string

	// Unfinished and Subagents are ids, oldest first.
	Unfinished, Subagents []string
	// Latest is the newest response, and Responses counts those that are not deleted.
	Latest    string
	Responses int
}

func (s session) show() *api.Session { return &s.Session }

func listed(id string) bool { return !strings.HasPrefix(id, conversationPrefix) }

// sessions returns the table for ids like this one.
func (t *tx) sessions(id string) table[session] {
	if listed(id) {
		return tableOf[session](t, "session", "sessions")
	}
	return tableOf[session](t, "session", "conversations")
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
		return nil, invalid("metadata", "may have up to %d bytes of keys and values", maxSessionMetadata)
	}
	return submitting(c, func(t *tx) (*api.Session, error) {
		id, err := t.once([]string{"session receipts"}, params.IdempotencyKey, params, func() (string, error) {
			s, err := c.describeSession(t, params)
			if err != nil {
				return "", err
			}
			l, err := t.createSession(sessionPrefix, s)
			if err == nil && params.Input != nil {
				_, err = l.submit(s, prompt, false)
			}
			return s.Session.ID, err
		})
		if err != nil {
			return nil, err
		}
		return show(t.sessions(id), id)
	})
}

func (c *Caller) describeSession(t *tx, params *api.SessionParams) (*session, error) {
	d, err := t.definitions().find(params.AgentID)
	if err = about("agent_id", err); params.AgentID == "" {
		d, err = c.newDefinition(params.Agent.Runtime, orEmpty(params.Agent.Model))
	}
	if err == nil {
		err = c.change(d, "agent.", &params.Agent)
	}
	if err != nil {
		return nil, err
	}
	d.Agent.ID = cmp.Or(d.Agent.ID, orEmpty(d.Agent.Name), d.Agent.Label.Runtime)
	s := &session{Session: api.Session{Agent: d.Agent}, Headers: d.Headers}
	updateMetadata(&s.Session.Metadata, params.Metadata)

	given, vaultIDs := params.Environment, params.VaultIDs
	switch {
	case !slices.Contains([]string{"", selfHosted, "none"}, given.Type) && (given.Type != openAIHosted || given.ID == ""):
		return nil, invalid("environment.type", "must be %s or none, or come with the environment_id of an environment", selfHosted)
	case given.RemoteURL != "" || len(given.CapabilityDirectories) > 0:
		return nil, invalid("environment", "takes no remote_url or capability_directories here")
	case given.ID != "" && given.ID != defaultEnvironment:
		bound, err := t.environments().find(given.ID)
		if err != nil {
			return nil, about("environment.id", err)
		}
		own := bound.Environment.WorkspaceDirectory
		if asked, _ := c.workspace("", cmp.Or(given.WorkspaceDirectory, own)); given.WorkspaceDirectory != "" && asked != own {
			return nil, invalid("environment.workspace_directory", "must be left out, since %s has %s", given.ID, own)
		}
		given.WorkspaceDirectory, s.Env, vaultIDs = own, bound.Env, slices.Concat(bound.Environment.VaultIDs, vaultIDs)
	}
	s.Session.Environment.ID = given.ID
	if s.Session.Environment.WorkspaceDirectory, err = c.workspace("environment.workspace_directory", given.WorkspaceDirectory); err != nil {
		return nil, err
	}
	if s.Session.VaultIDs, err = t.checkVaults(vaultIDs); err != nil {
		return nil, err
	}
	s.Pairs, err = t.pair(d.Agent.Tools, s.Session.VaultIDs)
	return s, err
}

// createSession stores a session that has its agent and its workspace, and begins its log.
func (t *tx) createSession(prefix string, s *session) (*sessionLog, error) {
	if err := t.evict(prefix); err != nil {
		return nil, err
	}
	public := &s.Session
	public.ID, public.Object, public.CreatedAt, public.RequiredActions = newID(prefix), "agent.session", now(), []struct{}{}
	public.Environment.Type, public.Environment.CapabilityDirectories = selfHosted, []string{}
	public.Environment.ID = cmp.Or(public.Environment.ID, defaultEnvironment)
	public.Label = processLabel("queued_not_steered", "usage_adapter_best_effort")
	public.Label.Runtime = public.Agent.Label.Runtime
	l := &sessionLog{tx: t, id: public.ID, loaded: s}
	l.append(entry{Event: api.Event{Type: api.SessionCreated}})
	return l, nil
}

// evict makes room for a session, among the owner's own. It takes only idle ones, those that were used least lately first.
func (t *tx) evict(prefix string) error {
	type standing struct {
		Session struct {
			ID           string
			Status       api.Status
			LastActiveAt int64 `json:"last_active_at"`
		}
	}
	var idle []*standing
	count := 0
	for s := range tableOf[standing](t, "session", t.sessions(prefix).path...).all {
		if count++; s.Session.Status == api.Idle {
			idle = append(idle, s)
		}
	}
	slices.SortStableFunc(idle, func(a, b *standing) int { return cmp.Compare(a.Session.LastActiveAt, b.Session.LastActiveAt) })
	for _, s := range idle {
		if count >= maxSessions || time.Since(time.Unix(s.Session.LastActiveAt, 0)) > sessionLifetime {
			t.log(s.Session.ID).discard()
			count--
		}
	}
	if count >= maxSessions {
		return contract.ErrConcurrencyLimited.Errorf("a caller may have %d sessions with unfinished turns", maxSessions)
	}
	return nil
}

// discard removes a session with all that belongs to it.
func (l *sessionLog) discard() {
	if !listed(l.id) {
		for _, id := range l.index("turn", "").ids() {
			l.responses().delete(responseID(id))
		}
	}
	l.sessions(l.id).delete(l.id)
	l.drop(l.id)
	l.dropBlob(l.id)
	l.committed = append(l.committed, func() { l.notify(l.id) })
}

// promptOf joins the texts of messages. Those of the system and the developer, if they are allowed, come apart.
func promptOf(param string, messages []api.Message, withInstructions bool) (prompt, instructions string, err error) {
	var said, ordered []string
	parts := 0
	for i, message := range messages {
		if parts += max(1, len(message.Content)); parts > maxParts {
			return "", "", invalid(param, "may have up to %d messages or parts; join their texts", maxParts)
		}
		texts := &said
		if withInstructions && (message.Role == "system" || message.Role == "developer") {
			texts = &ordered
		} else if message.Role != "" && message.Role != "user" {
			return "", "", invalid(fmt.Sprintf("%s[%d].role", param, i), "cannot be %q here, since the agent keeps its own history", clip(message.Role, 100))
		}
		for j, part := range message.Content {
			if part.Type != "input_text" && part.Type != "text" {
				return "", "", invalid(fmt.Sprintf("%s[%d].content[%d].type", param, i, j), "must be input_text; put other files in the workspace")
			}
			*texts = append(*texts, part.Text)
		}
	}
	if prompt = strings.Join(said, "\n"); messages != nil && strings.TrimSpace(prompt) == "" {
		return "", "", invalid(param, "needs some text from the user")
	}
	return prompt, strings.Join(ordered, "\n\n"), checkLength(param, &prompt, maxPrompt)
}

// Sessions lists the sessions.
func (c *Caller) Sessions(params *api.SessionListParams) (*api.List[api.Session], error) {
	return read(c, func(t *tx) (*api.List[api.Session], error) {
		return list(t.sessions(sessionPrefix), &params.ListParams, func(s *api.Session) bool {
			return (params.AgentID == "" || s.Agent.ID == params.AgentID) && hasPairs(s.Metadata, params.Metadata)
		})
	})
}

// Session describes a session.
func (c *Caller) Session(id string) (*api.Session, error) {
	return read(c, inSession(id, func(l *sessionLog) (*api.Session, error) { return l.session().show(), nil }))
}

// UpdateSession replaces a session's metadata.
func (c *Caller) UpdateSession(id string, params *api.SessionUpdateParams) (*api.Session, error) {
	return write(c, inSession(id, func(l *sessionLog) (*api.Session, error) {
		updateMetadata(&l.session().Session.Metadata, params.Metadata)
		l.save()
		return l.session().show(), checkMetadata(params.Metadata)
	}))
}

// DeleteSession removes a session, and returns when its processes are gone.
func (c *Caller) DeleteSession(id string) (*api.Deleted, error) {
	var ending []*job
	gone, err := submitting(c, inSession(id, func(l *sessionLog) (*api.Deleted, error) {
		ending = l.cancel(func(int, *job) bool { return true })
		l.discard()
		return deleted(id, "agent.session"), nil
	}))
	return gone, await(ending, err)
}

// Post cancels the running turn, queues a new one, or both.
func (c *Caller) Post(id string, params *api.InputParams) error {
	_, err := submitting(c, inSession(id, func(l *sessionLog) (string, error) {
		cancel, messages, err := readInput(params)
		if err != nil {
			return "", err
		}
		prompt, _, err := promptOf("input", messages, false)
		if err != nil {
			return "", err
		}
		return l.once([]string{"of", id, "receipts"}, params.IdempotencyKey, params, func() (_ string, err error) {
			l.cancel(func(place int, _ *job) bool { return cancel && place == 0 })
			if messages != nil {
				_, err = l.submit(l.session(), prompt, false)
			}
			return "", err
		})
	}))
	return err
}

func readInput(params *api.InputParams) (cancel bool, messages []api.Message, err error) {
	messages = slices.Clone(params.Input)
	for i, event := range params.Events {
		param := fmt.Sprintf("events[%d].", i)
		switch kind := "agent.session." + api.EventType(strings.TrimPrefix(string(event.Type), "agent.session.")); {
		case kind == api.InputCancel:
			cancel = true
		case kind != api.InputMessage:
			return false, nil, invalid(param+"type", "must be %s or %s", api.InputMessage, api.InputCancel)
		case len(event.Input) == 0:
			return false, nil, invalid(param+"input", "is needed")
		default:
			messages = append(messages, event.Input...)
		}
	}
	if !cancel && messages == nil {
		return false, nil, invalid("events", "needs a message or a cancel")
	}
	return cancel, messages, nil
}
