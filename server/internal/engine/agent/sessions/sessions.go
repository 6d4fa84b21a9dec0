// Package sessions keeps each session as one append-only log of events, and streams it.
//
// An event is committed before anyone sees it. The same transaction updates the tables that are
// derived from the log (turns, items, artifacts and subagents) and tells the [Announcer], so they
// cannot disagree with it. A response is a turn of a session that is not listed.
//
// The only state in memory is which streams are open. The package runs no turns.
package sessions

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

const (
	// Prefix begins the id of a session.
	Prefix = "agsess_"
	// ConversationPrefix begins the id of a session that holds a chain of responses. No session route shows one.
	ConversationPrefix = "conv_"

	maxSessions     = 200
	sessionLifetime = 24 * time.Hour
)

// Announcer is told of the events that webhooks can subscribe to, inside the transaction that appends them.
type Announcer interface {
	Announce(t *store.Tx, eventID string, kind api.EventType, session *api.Session)
}

// Logs gives access to the sessions of a store. It is safe for concurrent use.
type Logs struct {
	db        *store.Store
	announcer Announcer
	maxEvents int
	watchers  *watchers
}

// New returns Logs that trim each session to about maxEvents events. Once life ends, no new stream opens.
func New(life context.Context, db *store.Store, announcer Announcer, maxEvents int) *Logs {
	return &Logs{db: db, announcer: announcer, maxEvents: maxEvents, watchers: newWatchers(life)}
}

// Record is a session as it is stored.
type Record struct {
	Session api.Session
	Headers store.Sealed[ToolHeaders]
	Env     store.Sealed[map[string]string]
	// Pairs has the credential of each tool that uses one, by the tool's label.
	Pairs map[string]Pairing
	// Conversation is the agent program's own id for the session. Briefed is a digest of the instructions that it was given.
	Conversation, Briefed string

	// Unfinished has the ids of the queued and running turns, and Subagents those of the subagents, oldest first.
	Unfinished, Subagents []string
	// Latest is the id of the newest response, and Responses counts those that are not deleted.
	Latest    string
	Responses int
}

// Pairing names a credential in a vault.
type Pairing struct{ Vault, Credential string }

// Show returns the part that the API shows.
func (r Record) Show() *api.Session { return &r.Session }

// Listed reports whether the session routes show a session, which they do unless it holds responses.
func Listed(id string) bool { return !strings.HasPrefix(id, ConversationPrefix) }

// tableName returns the table for an id, or for a prefix of ids.
func tableName(id string) string {
	if Listed(id) {
		return "sessions"
	}
	return "conversations"
}

func tableFor(t *store.Tx, id string) store.Table[Record] {
	return store.TableOf[Record](t, "session", tableName(id))
}

// List returns a page of the owner's listed sessions.
func List(t *store.Tx, params *api.SessionListParams) (*api.List[api.Session], error) {
	return store.List(tableFor(t, Prefix), &params.ListParams, func(s *api.Session) bool {
		return (params.AgentID == "" || s.Agent.ID == params.AgentID) && shape.HasPairs(s.Metadata, params.Metadata)
	})
}

// All yields each of the owner's sessions, listed or not.
func (ls *Logs) All(t *store.Tx) iter.Seq[*Log] {
	return func(yield func(*Log) bool) {
		for _, prefix := range []string{Prefix, ConversationPrefix} {
			for _, id := range tableFor(t, prefix).IDs() {
				if !yield(ls.log(t, id)) {
					return
				}
			}
		}
	}
}

// log returns a session without checking that it exists.
func (ls *Logs) log(t *store.Tx, id string) *Log { return &Log{Tx: t, ID: id, logs: ls} }

// Open returns a session, listed or not.
func (ls *Logs) Open(t *store.Tx, id string) (*Log, error) {
	if !tableFor(t, id).Has(id) {
		return nil, tableFor(t, id).Missing(id)
	}
	return ls.log(t, id), nil
}

// OpenListed is [Logs.Open] for an id that comes from a session route.
func (ls *Logs) OpenListed(t *store.Tx, id string) (*Log, error) {
	if !Listed(id) {
		return nil, tableFor(t, id).Missing(id)
	}
	return ls.Open(t, id)
}

// Create gives a session an id with this prefix, stores it and begins its log. The caller has set its agent and workspace.
func (ls *Logs) Create(t *store.Tx, prefix string, s *Record) (*Log, error) {
	if err := ls.evict(t, prefix); err != nil {
		return nil, err
	}
	public := &s.Session
	public.ID = store.NewID(prefix)
	public.Object = "agent.session"
	public.CreatedAt = shape.Now()
	public.RequiredActions = []struct{}{}
	public.Environment.Type = shape.SelfHosted
	public.Environment.CapabilityDirectories = []string{}
	public.Environment.ID = cmp.Or(public.Environment.ID, shape.DefaultEnvironment)
	public.Label = shape.ProcessLabel("queued_not_steered", "usage_adapter_best_effort")
	public.Label.Runtime = public.Agent.Label.Runtime
	l := &Log{Tx: t, ID: public.ID, logs: ls, loaded: s}
	l.Append(Entry{Event: api.Event{Type: api.SessionCreated}})
	return l, nil
}

// evict removes the owner's idle sessions that have expired, and then the least recently used idle ones until a new session fits.
func (ls *Logs) evict(t *store.Tx, prefix string) error {
	// Only these fields of each record are decoded.
	type standing struct {
		Session struct {
			ID           string
			Status       api.Status
			LastActiveAt int64 `json:"last_active_at"`
		}
	}
	var idle []*standing
	count := 0
	for s := range store.TableOf[standing](t, "session", tableName(prefix)).All {
		count++
		if s.Session.Status == api.Idle {
			idle = append(idle, s)
		}
	}
	slices.SortStableFunc(idle, func(a, b *standing) int { return cmp.Compare(a.Session.LastActiveAt, b.Session.LastActiveAt) })
	for _, s := range idle {
		if count >= maxSessions || time.Since(time.Unix(s.Session.LastActiveAt, 0)) > sessionLifetime {
			ls.log(t, s.Session.ID).Discard()
			count--
		}
	}
	if count >= maxSessions {
		return contract.ErrConcurrencyLimited.Errorf("a caller may have %d sessions with unfinished turns", maxSessions)
	}
	return nil
}

// Discard removes a session with all that belongs to it.
func (l *Log) Discard() {
	if !Listed(l.ID) {
		for _, id := range l.index("turn", "").IDs() {
			Responses(l.Tx).Delete(ResponseID(id))
		}
	}
	tableFor(l.Tx, l.ID).Delete(l.ID)
	l.Tx.Drop(l.ID)
	l.Tx.DropBlob(l.ID)
	l.Tx.AfterCommit(func() { l.logs.watchers.notify(l.ID) })
}
