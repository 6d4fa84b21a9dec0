package serve

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// A sandbox waits in a pool without an owner, and a provider cannot change its metadata later.
// So its row in the store says whose it is, and is laid over what the provider says of it.

const poolInterval = 2 * time.Second

// pools are this copy's, by the source that each keeps ready.
type pools struct {
	mu       sync.Mutex
	bySource map[string]*client.Pool
}

// poolKey changes with anything that a new sandbox of the source would show.
func poolKey(from source) string {
	key, _ := json.Marshal([]any{from.stage, from.resources}) // both always encode
	return string(key)
}

// findPooled resolves a name of [Config].Pools: one of the operator's templates, or TEAM/NAME.
func (s *Service) findPooled(ctx context.Context, name string) (source, error) {
	teamName, _, qualified := strings.Cut(name, "/")
	if !qualified {
		return s.findInstalled(name)
	}
	team, err := s.Store.Team(ctx, teamName)
	if err != nil {
		return source{}, err
	}
	return s.findTemplate(ctx, team.ID, name)
}

func (s *Service) checkPools(ctx context.Context) error {
	if len(s.Pools) > 0 && !s.Shared {
		return contract.ErrConfig.Errorf("pools need a database that every copy of the service shares").
			Suggest("Give --database. For a single copy, sqlite:FILE will do.")
	}
	for name := range s.Pools {
		switch _, err := s.findPooled(ctx, name); {
		case errors.Is(err, contract.ErrTemplateNotFound) && strings.Contains(name, "/"):
			s.Log.Warn("a pool stays empty until its template is built", "template", name)
		case err != nil:
			return contract.ErrConfig.Errorf("--pool %s: %s", name, contract.AsError(err).Message).Suggest("Name base, an installed template, or TEAM/NAME.")
		}
	}
	return nil
}

// tendPools starts the pools that are missing, and closes those whose template has changed or gone.
func (s *Service) tendPools(ctx context.Context) (failure error) {
	s.pools.mu.Lock()
	stale := maps.Clone(s.pools.bySource)
	s.pools.mu.Unlock()
	current := map[string]*client.Pool{}
	for _, name := range slices.Sorted(maps.Keys(s.Pools)) {
		from, err := s.findPooled(ctx, name)
		key := poolKey(from)
		switch {
		case errors.Is(err, contract.ErrTemplateNotFound), err == nil && current[key] != nil:
		case err != nil:
			failure = cmp.Or(failure, err)
		case stale[key] != nil:
			current[key] = stale[key]
			delete(stale, key)
		default:
			spec := s.spec(from)
			spec.Metadata = map[string]string{pooledMetadata: "true"}
			if pool, err := s.client.NewPool(spec, s.Pools[name]); err == nil {
				current[key] = pool
			} else {
				failure = cmp.Or(failure, err)
			}
		}
	}
	return cmp.Or(failure, s.replacePools(current, stale))
}

func (s *Service) replacePools(current, stale map[string]*client.Pool) (failure error) {
	s.pools.mu.Lock()
	s.pools.bySource = current
	s.pools.mu.Unlock()
	for _, pool := range stale {
		failure = cmp.Or(failure, pool.Close())
	}
	return failure
}

// poolFor returns a pool that has a sandbox ready for this create, or nil. Variables, a user and
// network rules apply from a sandbox's start, so a create that has any gets a new one.
func (s *Service) poolFor(from source, asked provider.Spec) *client.Pool {
	if len(s.Pools) == 0 || len(asked.Env)+len(asked.User)+len(asked.Workdir)+len(asked.Network.Allow)+len(asked.Network.Deny) > 0 || asked.Network.Off {
		return nil
	}
	if asked.Lifecycle.PauseAtDeadline || len(asked.Volumes)+len(asked.Network.RequestRules) > 0 {
		return nil
	}
	key := poolKey(from)
	s.pools.mu.Lock()
	defer s.pools.mu.Unlock()
	if pool := s.pools.bySource[key]; pool != nil && pool.Ready() > 0 {
		return pool
	}
	return nil
}

func (s *Service) takePooled(ctx context.Context, pool *client.Pool, spec provider.Spec) (*provider.Handle, error) {
	sb, err := pool.Get(ctx)
	if errors.Is(err, contract.ErrCanceled) && ctx.Err() == nil { // the pool has just been closed
		return s.start(ctx, spec)
	} else if err != nil {
		return nil, err
	}
	handle, err := s.handleOf(ctx, sb)
	if err != nil {
		return nil, err
	}
	info := &handle.Info
	info.Metadata, info.CreatedAt = spec.Metadata, time.Now().UTC().Truncate(time.Microsecond)
	info.Metadata[pooledMetadata] = "true"
	if spec.Lifetime != provider.DefaultLifetime {
		info.Deadline = time.Now().Add(spec.Lifetime)
		if err := s.Provider.SetLifetime(ctx, info.ID, spec.Lifetime); err != nil {
			release(handle)
			return nil, errors.Join(err, sb.Kill(ctx))
		}
	}
	s.metrics.pooled.Inc()
	return handle, nil
}

func wasPooled(info provider.Info) bool { return info.Metadata[pooledMetadata] != "" }

// assign gives a sandbox from a pool the metadata and the start that its row has. row may be nil.
func assign(info *provider.Info, row *store.Sandbox) {
	if row != nil {
		info.Metadata, info.CreatedAt = row.Metadata, row.StartedAt
	}
}
