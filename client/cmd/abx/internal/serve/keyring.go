package serve

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	keyCheckInterval = time.Second
	// keyTrust is how long a key's tokens work after the database last said that it is not revoked.
	keyTrust = 4500 * time.Millisecond
	// usedAtGrain spares the database a write for each call.
	usedAtGrain = time.Minute
)

// caller is who holds a key.
type caller struct {
	team store.Team
	// keyID is empty for a configured key.
	keyID string
}

// keyring knows which keys are good: those configured, and those in the store.
type keyring struct {
	store *store.Store
	// configured holds the configured keys' teams, by id.
	configured map[string]store.Team

	mu     sync.Mutex
	grants map[string]*grant
}

// grant lets the gateway honour a stored key's tokens without a query for each request.
type grant struct {
	// life ends when the key is revoked, or the database has been silent for too long.
	life   context.Context
	revoke context.CancelFunc
	expiry *time.Timer
}

func newKeyring(ctx context.Context, db *store.Store, configured []string) (*keyring, error) {
	k := &keyring{store: db, configured: map[string]store.Team{}, grants: map[string]*grant{}}
	for _, key := range configured {
		team := store.ConfiguredTeam(key)
		if err := db.AddTeam(ctx, team); err != nil {
			return nil, err
		}
		k.configured[team.ID] = team
	}
	return k, nil
}

func (k *keyring) isConfigured(teamID string) bool {
	_, ok := k.configured[teamID]
	return ok
}

// honours is false for a key that descends from a configured key which has been taken out.
// Whoever held that one must not stay in through keys that they made with it.
func (k *keyring) honours(key *store.Key) bool {
	return key != nil && (key.CreatedBy == "" || !store.IsConfigured(key.TeamID) || k.isConfigured(key.TeamID))
}

func (k *keyring) admit(ctx context.Context, secret string) (caller, error) {
	if team, ok := k.configured[store.ConfiguredTeam(secret).ID]; ok {
		return caller{team: team}, nil
	}
	key, err := k.store.KeyBySecret(ctx, secret)
	if err != nil {
		return caller{}, err
	}
	if !k.honours(key) {
		return caller{}, contract.ErrInvalidAPIKey.Errorf("the API key is missing, wrong or revoked").
			Suggest("The service's operator can make one with `abx serve keys create`.")
	}
	if time.Since(key.UsedAt) > usedAtGrain {
		err = k.store.NoteKeyUsed(ctx, key.ID)
	}
	return caller{team: store.Team{ID: key.TeamID, Name: key.TeamName}, keyID: key.ID}, err
}

// idsOf lists the ids of the keys that a team's tokens may have been made for. The first is a configured key's.
func (k *keyring) idsOf(ctx context.Context, teamID string) ([]string, error) {
	keys, err := k.store.Keys(ctx, teamID)
	ids := []string{""}
	for _, key := range keys {
		ids = append(ids, key.ID)
	}
	return ids, err
}

// lifeOf returns a context that ends when a stored key stops being good, or nil if it is not good now.
func (k *keyring) lifeOf(ctx context.Context, keyID string) (context.Context, error) {
	k.mu.Lock()
	g := k.grants[keyID]
	k.mu.Unlock()
	if g != nil && g.life.Err() == nil {
		return g.life, nil
	}
	asked := time.Now()
	key, err := k.store.KeyByID(ctx, keyID)
	if !k.honours(key) {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if g = k.grants[keyID]; g == nil || g.life.Err() != nil {
		g = &grant{}
		g.life, g.revoke = context.WithCancel(context.Background())
		g.expiry = time.AfterFunc(keyTrust-time.Since(asked), g.revoke)
		k.grants[keyID] = g
	}
	return g.life, nil
}

// recheck ends the grants of revoked keys, and renews the others.
func (k *keyring) recheck(ctx context.Context) error {
	k.mu.Lock()
	unconfirmed := maps.Clone(k.grants)
	k.mu.Unlock()
	if len(unconfirmed) == 0 {
		return nil
	}
	asked := time.Now()
	keys, err := k.store.Keys(ctx, "")
	if err != nil {
		return err
	}
	for _, key := range keys {
		if g := unconfirmed[key.ID]; g != nil {
			g.expiry.Reset(keyTrust - time.Since(asked))
			delete(unconfirmed, key.ID)
		}
	}
	for id := range unconfirmed {
		k.forget(id)
	}
	return nil
}

// forget cuts the requests in progress under a key that was revoked.
func (k *keyring) forget(keyID string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if g := k.grants[keyID]; g != nil {
		g.revoke()
		delete(k.grants, keyID)
	}
}
