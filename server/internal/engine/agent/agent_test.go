package agent

import (
	"errors"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

func TestScrubber(t *testing.T) {
	body := strings.Repeat("a1", 10)
	s := newScrubber(true, "short", `se/cret "x"`, "long-secret-value", "long-secret", body+"!tail")
	for text, want := range map[string]string{
		`a se/cret "x", se%2Fcret+%22x%22, se\/cret \"x\".`: "a [redacted], [redacted], [redacted].",
		"long-secret-value long-secret, short":              "[redacted] [redacted], short",
		"cut off at long-secr":                              "cut off at [redacted]",
		"key=sk-" + body + " (ghp_" + body + ")":            "key=[redacted] ([redacted])",
		"Bearer " + body + ".b=, next":                      "[redacted], next",
		"Bearer " + body + "!tail.":                         "[redacted].",
		"task-" + body + " sk-learn, Bearer of news":        "task-" + body + " sk-learn, Bearer of news",
	} {
		if got := s.text(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func FuzzScrubbingInPiecesIsTheSame(f *testing.F) {
	for seed := range uint64(50) {
		f.Add("xabcabcabd sk-"+strings.Repeat("b", 16)+"abcabd! Bearer abcabd, é sk", "abcabd", seed)
	}
	f.Fuzz(func(t *testing.T, text, secret string, seed uint64) {
		s, random := newScrubber(true, secret), rand.New(rand.NewPCG(seed, 0))
		stream, pieced := scrubStream{scrubber: s}, ""
		for rest := text; rest != ""; {
			n := 1 + random.IntN(min(len(rest), 7))
			pieced, rest = pieced+stream.next(rest[:n], false), rest[n:]
		}
		whole := s.text(text)
		if pieced += stream.next("", true); pieced != whole {
			t.Errorf("in pieces it is %q, and whole %q", pieced, whole)
		}
		for between := range strings.SplitSeq(whole, mask) {
			if len(secret) >= minSecret && strings.Contains(between, secret) {
				t.Errorf("%q has the secret", whole)
			}
		}
	})
}

func newCaller(t *testing.T, state string) (*Caller, error) {
	e := New(Config{Processes: process.New(process.Options{Env: []string{"ABX_AGENTS_STATE_DIR=" + state}}), Workdir: t.TempDir()})
	t.Cleanup(e.Close)
	return e.As("ann", "", Guards{Enter: func(path string) (string, error) { return path, nil }})
}

func TestAStoreOfALaterFormatIsLeftAlone(t *testing.T) {
	state := t.TempDir()
	db, err := bbolt.Open(filepath.Join(state, "agents.db"), 0o600, nil)
	if err == nil {
		err = errors.Join(db.Update(func(tx *bbolt.Tx) error {
			meta, _ := tx.CreateBucket([]byte("meta"))
			return meta.Put([]byte("version"), []byte("2"))
		}), db.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	if _, err := newCaller(t, state); !errors.Is(err, contract.ErrConfig) || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}

func TestIdleSessionsMakeRoom(t *testing.T) {
	c, err := newCaller(t, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	var ids []string
	has := func(i int) bool {
		_, err := c.Session(ids[i])
		return err == nil
	}
	create := func(n int, change func(*api.Session)) {
		if err := c.transact(true, c.owner, func(tx *tx) error {
			for range n {
				l, err := tx.createSession(sessionPrefix, &session{})
				if err != nil {
					return err
				}
				change(&l.session().Session)
				l.save()
				ids = append(ids, l.id)
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
	}
	create(1, func(s *api.Session) { s.Status, s.LastActiveAt = api.InProgress, 0 })
	create(1, func(s *api.Session) { s.LastActiveAt -= 25 * 3600 })
	if create(1, func(*api.Session) {}); !has(0) || has(1) {
		t.Errorf("after a day, the busy session is there: %v, and the idle one: %v", has(0), has(1))
	}
	if create(maxSessions-1, func(*api.Session) {}); !has(0) || has(2) || !has(3) {
		t.Errorf("past the limit, the busy session is there: %v, and the two oldest idle ones: %v, %v", has(0), has(2), has(3))
	}
}
