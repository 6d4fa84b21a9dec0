package serve

import (
	"context"
	"errors"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	renewInterval = store.HoldFor / 5
	// A create that waits for others asks again after a pause, which doubles between these two.
	firstPause, longestPause = 5 * time.Millisecond, 250 * time.Millisecond
)

// room is a place in a team's quota. The caller must release it.
type room struct {
	service *Service
	claim   store.Claim
	id      string
	// existing is the live sandbox that has the claim's retry key, in which case nothing is held.
	// The caller must release it too.
	existing *provider.Handle
	// stop ends the renewals.
	stop context.CancelFunc
}

// sharedBy reports whether the store sees all that a caller does. A stored key works
// only on the copies that share the store that it is in.
func (s *Service) sharedBy(who caller) bool { return s.Shared || !store.IsConfigured(who.team.ID) }

// reserve makes room for new sandboxes. Near a quota it waits to see how the creates in progress end.
func (s *Service) reserve(ctx context.Context, who caller, claim store.Claim) (*room, error) {
	claim.TeamID = who.team.ID
	// A shared store needs only one listing, for what was made before the service had it.
	listedSince, doubleChecked := time.Time{}, !s.sharedBy(who)
	if doubleChecked {
		listedSince = time.Now()
	}
	for pause := firstPause; ; {
		if err := s.ensureCensus(ctx, listedSince); err != nil {
			return nil, err
		}
		reservation, err := s.Store.Reserve(ctx, claim, s.Limits)
		switch {
		case errors.Is(err, store.ErrUndecided):
			if err := sleep(ctx, pause); err != nil {
				return nil, err
			}
			pause = min(2*pause, longestPause)
		case errors.Is(err, contract.ErrQuotaExceeded) && !doubleChecked:
			// A sandbox may have ended without the service.
			listedSince, doubleChecked = time.Now(), true
		case err != nil:
			return nil, err
		case reservation.Existing == "":
			return s.hold(claim, reservation.ID), nil
		default:
			handle, err := s.find(ctx, reservation.Existing)
			if !errors.Is(err, contract.ErrSandboxNotFound) {
				return &room{existing: handle, stop: func() {}}, err
			}
			if err := s.recheckByID(ctx, reservation.Existing); err != nil {
				return nil, err
			}
		}
	}
}

func (s *Service) reserveForBuild(ctx context.Context, teamID string) (release func(), err error) {
	room, err := s.reserve(ctx, caller{team: store.Team{ID: teamID}}, store.Claim{Count: 1, Lasting: true})
	if err != nil {
		return nil, err
	}
	return room.release, nil
}

func (s *Service) hold(claim store.Claim, id string) *room {
	ctx, stop := context.WithCancel(s.life)
	go func() {
		for sleep(ctx, renewInterval) == nil {
			s.logFailure("renew a reservation", s.Store.Renew(ctx, id))
		}
	}()
	return &room{service: s, claim: claim, id: id, stop: stop}
}

// settle fills the room with the sandboxes that were made. If the store fails, the reservation
// stands until a census has found them. None can find those from a pool, which are killed instead.
func (r *room) settle(made ...*provider.Handle) error {
	s, id := r.service, r.id
	r.id = ""
	err := s.Store.Settle(s.life, r.claim, id, mapped(made, func(handle *provider.Handle) store.Sandbox { return rowOf(handle.Info) }))
	if err == nil || len(made) == 0 || !wasPooled(made[0].Info) {
		s.logFailure("record a new sandbox", err)
		return nil
	}
	for _, handle := range made {
		_ = s.Provider.Kill(s.life, handle.Info.ID) // or its deadline does
	}
	return err
}

func (r *room) release() {
	if r.stop(); r.id != "" {
		r.service.logFailure("release a reservation", r.service.Store.Release(r.service.life, r.id))
	}
}
