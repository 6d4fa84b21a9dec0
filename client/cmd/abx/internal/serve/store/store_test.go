//go:build linux

package store_test

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store/storetest"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, location string) *store.Store {
	db := must(store.Open(t.Context(), location))
	t.Cleanup(func() { db.Close() })
	return db
}

func TestStore(t *testing.T) {
	storetest.OnEach(t, map[string]func(*testing.T, string){
		"copies that start together migrate once": copiesStartTogether,
		"the first schema's data is kept":         firstSchemaIsMigrated,
		"a newer schema is refused":               newerSchemaIsRefused,
		"quotas are exact across copies":          quotasAreExact,
		"stale news does not undo a change":       staleNewsIsDropped,
	})
}

func copiesStartTogether(t *testing.T, location string) {
	var copies sync.WaitGroup
	ids := make([]string, 4)
	for i := range ids {
		copies.Go(func() { ids[i] = must(open(t, location).EnsureTeam(t.Context(), " Red ")).ID })
	}
	if copies.Wait(); len(slices.Compact(ids)) != 1 {
		t.Errorf("the team has the ids %q", ids)
	}
}

func firstSchemaIsMigrated(t *testing.T, location string) {
	ctx, driver, source := t.Context(), "pgx", location
	if strings.HasPrefix(location, store.SQLitePrefix) {
		driver, source = "sqlite", filepath.Join(t.TempDir(), "old.db")
		location = store.SQLitePrefix + source
	}
	old := must(store.OpenAtVersion(ctx, driver, source, 1))
	// The digest is that of "secret".
	for _, statement := range []string{
		`INSERT INTO teams (id, name, max_sandboxes, created_at) VALUES ('t-1', 'red', 7, 1)`,
		`INSERT INTO api_keys (id, team_id, digest, name, suffix, created_by, created_at)
			VALUES ('k', 't-1', '2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b', 'ci', 'cret', '', 1)`,
		`INSERT INTO sandboxes (id, provider, team_id, state, retry_key, metadata, started_at, deadline) VALUES ('s', 'local', 't-1', 'running', '', '{"a":"b"}', 1, 2)`,
	} {
		must(0, old.Exec(ctx, statement))
	}
	must(0, old.Close())
	db := open(t, location).For("local")
	key, live := must(db.KeyBySecret(ctx, "secret")), must(db.LiveSandboxes(ctx))
	if key == nil || key.TeamName != "red" || must(db.Team(ctx, "red")).MaxSandboxes != 7 || len(live) != 1 || live[0].Metadata["a"] != "b" {
		t.Errorf("got %+v and %+v", key, live)
	}
}

func newerSchemaIsRefused(t *testing.T, location string) {
	must(0, open(t, location).Exec(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, TRUE)`))
	if _, err := store.Open(t.Context(), location); err == nil || !strings.Contains(err.Error(), "upgrade abx") {
		t.Errorf("got %v", err)
	}
}

func quotasAreExact(t *testing.T, location string) {
	ctx, copies := t.Context(), []*store.Store{open(t, location), open(t, location)}
	teams := []store.Team{must(copies[0].EnsureTeam(ctx, "red")), must(copies[0].EnsureTeam(ctx, "blue")), must(copies[0].EnsureTeam(ctx, "green"))}
	teams[0].MaxSandboxes = 3
	must(0, copies[0].SetQuotas(ctx, teams[0]))
	limits := store.Limits{MaxSandboxes: 20, CreatesPerMinute: 1000, MaxTotal: 30}
	var callers sync.WaitGroup
	for i := range 12 {
		callers.Go(func() {
			db, claim := copies[i%2], store.Claim{TeamID: teams[i%3].ID, Count: 1}
			for n := 0; ; n++ {
				switch held, err := db.Reserve(ctx, claim, limits); {
				case errors.Is(err, store.ErrUndecided):
					time.Sleep(time.Millisecond)
				case errors.Is(err, contract.ErrQuotaExceeded):
					return
				case must(n, err)%3 == 0: // a create that fails
					must(0, db.Release(ctx, held.ID))
				default:
					must(0, db.Settle(ctx, claim, held.ID, []store.Sandbox{{ID: held.ID, TeamID: claim.TeamID, State: provider.StateRunning}}))
				}
			}
		})
	}
	callers.Wait()
	live, counts := must(copies[0].LiveSandboxes(ctx)), map[string]int{}
	for _, sandbox := range live {
		counts[sandbox.TeamID]++
	}
	if len(live) != 30 || counts[teams[0].ID] > 3 || max(counts[teams[1].ID], counts[teams[2].ID]) > 20 {
		t.Errorf("the teams have %v", counts)
	}
}

func staleNewsIsDropped(t *testing.T, location string) {
	ctx, db := t.Context(), open(t, location)
	sandbox := store.Sandbox{ID: "s", TeamID: must(db.EnsureTeam(ctx, "red")).ID, State: provider.StateRunning}
	asked := time.Now()
	must(0, db.Record(ctx, sandbox))
	stale := *must(db.Sandbox(ctx, "s"))
	for _, state := range []provider.State{provider.StatePaused, store.StateEnded} {
		sandbox.State = state
		must(0, errors.Join(db.Record(ctx, sandbox), db.Correct(ctx, stale), db.Adopt(ctx, stale, asked)))
		if got := must(db.Sandbox(ctx, "s")).State; got != state {
			t.Errorf("%s became %s", state, got)
		}
	}
}

func TestAMalformedURLIsNotRepeated(t *testing.T) {
	for _, location := range []string{"", "sqlite:", "mysql://abx:hush@db/abx", "postgres://abx:hush%@db:port/abx", "password=hush"} {
		if _, err := store.Open(t.Context(), location); !errors.Is(err, contract.ErrConfig) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: %v", location, err)
		}
	}
}
