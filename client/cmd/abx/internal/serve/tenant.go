package serve

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// The metadata in which the provider holds what this service knows of a sandbox or a snapshot.
// Sandboxes outlive a release, so these names and their meanings stay.
const (
	ownerMetadata    = e2bapi.ReservedPrefix + "v1.owner"
	templateMetadata = e2bapi.ReservedPrefix + "v1.template"
	privateMetadata  = e2bapi.ReservedPrefix + "v1.private"
	nameMetadata     = e2bapi.ReservedPrefix + "v1.name"
)

// quotaRetry is a guess at when one of a key's sandboxes will have ended.
const quotaRetry = time.Minute

// tenant is the holder of one key.
type tenant struct {
	owner   string
	creates *rate.Limiter

	mu sync.Mutex
	// pending counts the sandboxes that are being made, which a listing may not show yet.
	pending int
	// settled is closed, and replaced, whenever pending falls.
	settled chan struct{}
}

func newTenant(owner string, createsPerMinute int) *tenant {
	return &tenant{owner: owner, creates: rate.NewLimiter(rate.Limit(createsPerMinute)/60, createsPerMinute), settled: make(chan struct{})}
}

func (s *Service) sandboxesOf(ctx context.Context, t *tenant) (infos []provider.Info, err error) {
	for info, err := range s.Provider.List(ctx) {
		if err != nil {
			return nil, err
		}
		if info.Metadata[ownerMetadata] == t.owner {
			infos = append(infos, info)
		}
	}
	return infos, nil
}

// admit makes room for new sandboxes. Call done once they exist, or have failed to.
func (s *Service) admit(ctx context.Context, t *tenant, count int) (done func(), err error) {
	for {
		settled, err := s.reserve(ctx, t, count)
		if err != nil {
			return nil, err
		} else if settled == nil {
			return func() { t.settle(count) }, nil
		}
		select {
		case <-settled:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// reserve adds to the pending sandboxes. A listing may show some of those already, so near
// the quota it cannot tell whether there is room, and returns when to ask again.
func (s *Service) reserve(ctx context.Context, t *tenant, count int) (again <-chan struct{}, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	live, err := s.sandboxesOf(ctx, t)
	switch {
	case err != nil:
		return nil, err
	case len(live)+count > s.MaxSandboxes:
		refusal := contract.ErrQuotaExceeded.Errorf("this key may have %d sandboxes at a time", s.MaxSandboxes)
		refusal.RetryAfter = quotaRetry
		return nil, refusal
	case len(live)+t.pending+count > s.MaxSandboxes:
		return t.settled, nil
	}
	now := time.Now()
	if reservation := t.creates.ReserveN(now, count); reservation.DelayFrom(now) > 0 {
		refusal := contract.ErrRateLimited.Errorf("this key may create %d sandboxes a minute", s.CreatesPerMinute)
		refusal.RetryAfter = min(reservation.DelayFrom(now), time.Minute)
		reservation.CancelAt(now)
		return nil, refusal
	}
	t.pending += count
	return nil, nil
}

func (t *tenant) settle(count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pending -= count
	close(t.settled)
	t.settled = make(chan struct{})
}

func notFound(id string) error {
	return contract.ErrSandboxNotFound.Errorf("sandbox %q was not found: it was killed, it expired or it never existed", id).
		Suggest("List the live sandboxes, or create one with a longer timeout.")
}

// find returns a sandbox that this service made. Its handle must be released.
func (s *Service) find(ctx context.Context, id string) (*provider.Handle, error) {
	id = strings.ToLower(id) // the e2b provider passes an id on as it was typed
	if id == "" || len(id) > 64 || strings.Trim(id, "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
		return nil, notFound(id)
	}
	handle, err := s.Provider.Connect(ctx, id)
	if err == nil && handle.Info.Metadata[ownerMetadata] == "" {
		release(handle)
		err = contract.ErrSandboxNotFound
	}
	if errors.Is(err, contract.ErrSandboxNotFound) {
		return nil, notFound(id)
	}
	return handle, err
}

func release(handle *provider.Handle) {
	if handle.Release != nil {
		handle.Release()
	}
}

// owned gives a handler the sandbox in the path. Another key's is one that does not exist.
func (s *Service) owned(handle func(*request, *provider.Handle) error) handler {
	return func(r *request) error {
		sandbox, err := s.find(r.Context(), r.PathValue("id"))
		if err != nil {
			return err
		}
		defer release(sandbox)
		if sandbox.Info.Metadata[ownerMetadata] != r.tenant.owner {
			return notFound(r.PathValue("id"))
		}
		return handle(r, sandbox)
	}
}

// able returns the provider as one of its optional interfaces.
func able[T any](s *Service, to string) (T, error) {
	ability, ok := s.Provider.(T)
	if !ok {
		return ability, contract.ErrFeatureNotSupported.Errorf("the %s provider cannot %s", s.Provider.Name(), to)
	}
	return ability, nil
}
