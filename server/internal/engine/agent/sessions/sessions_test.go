package sessions

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

type noWebhooks struct{}

func (noWebhooks) Announce(*store.Tx, string, api.EventType, *api.Session) {}

func newLogs(t *testing.T) *Logs {
	t.Helper()
	db, err := store.Open(store.Options{Dir: t.TempDir(), Passphrase: "token"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(db.Close)
	return New(t.Context(), db, noWebhooks{}, 100)
}

func TestIdleSessionsMakeRoom(t *testing.T) {
	ls := newLogs(t)
	var ids []string
	has := func(i int) bool {
		err := ls.db.View("ann", func(tx *store.Tx) error {
			_, err := ls.OpenListed(tx, ids[i])
			return err
		})
		return err == nil
	}
	create := func(n int, change func(*api.Session)) {
		if err := ls.db.Update("ann", func(tx *store.Tx) error {
			for range n {
				l, err := ls.Create(tx, Prefix, &Record{})
				if err != nil {
					return err
				}
				change(&l.Session().Session)
				l.Save()
				ids = append(ids, l.ID)
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
	}
	create(1, func(s *api.Session) { s.Status, s.LastActiveAt = api.InProgress, 0 })
	create(1, func(s *api.Session) { s.LastActiveAt -= 25 * 3600 })
	create(1, func(*api.Session) {})
	if !has(0) || has(1) {
		t.Errorf("after a day, the busy session is there: %v, and the idle one: %v", has(0), has(1))
	}
	create(maxSessions-1, func(*api.Session) {})
	if !has(0) || has(2) || !has(3) {
		t.Errorf("past the limit, the busy session is there: %v, and the two oldest idle ones: %v, %v", has(0), has(2), has(3))
	}
}

func TestAConversationRefusesHeadersRatherThanForgetThem(t *testing.T) {
	ls := newLogs(t)
	give := func(conversation string, headers map[string]string) error {
		return ls.db.Update("ann", func(t *store.Tx) error {
			return ls.log(t, conversation).RememberHeaders(store.Seal(ls.db, ToolHeaders{"tool": headers}))
		})
	}
	many := map[string]string{}
	for i := range maxGivenHeaders {
		many[strconv.Itoa(i)] = "value"
	}
	for conversation, full := range map[string]map[string]string{"conv_many": many, "conv_long": {"A": strings.Repeat("v", maxGivenBytes-1)}} {
		if err := give(conversation, full); err != nil {
			t.Errorf("%s at the limit: %v", conversation, err)
		}
		if err := give(conversation, map[string]string{"B": "new"}); !errors.Is(err, contract.ErrAgentsLimit) {
			t.Errorf("%s past the limit: %v", conversation, err)
		}
		if err := give(conversation, full); err != nil {
			t.Errorf("%s with the same again: %v", conversation, err)
		}
	}
}
