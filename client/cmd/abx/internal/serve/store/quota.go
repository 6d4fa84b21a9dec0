package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// HoldFor is how long a reservation or a lease outlasts the copy that was renewing it.
	HoldFor = 10 * time.Second
	// quotaRetry is a guess at when a sandbox will have ended.
	quotaRetry = time.Minute
)

// ErrUndecided says that the answer depends on creates that are in progress. Ask again soon.
var ErrUndecided = errors.New("other creates are in progress")

// Limits are the service's. A team's own quotas take the place of the first two.
type Limits struct {
	MaxSandboxes, CreatesPerMinute int
	// MaxTotal caps the sandboxes of all teams together. 0 is no cap.
	MaxTotal int
}

// Claim asks for room.
type Claim struct {
	TeamID string
	Count  int
	// RetryKey, if set, makes the claim give way to a live sandbox that was made with it.
	RetryKey string
	// Lasting is for a sandbox that never gets a row, such as a build's. Others do not wait for it.
	Lasting bool
}

// Reservation is room that lasts until it is settled or released, if it is renewed meanwhile.
type Reservation struct {
	// ID is empty if Existing is set.
	ID string
	// Existing is the id of the sandbox that has the claim's retry key.
	Existing string
}

func retryDigest(key string) string {
	if key == "" {
		return ""
	}
	return digest(key)
}

// Reserve holds room for new sandboxes. A refusal is contract.ErrQuotaExceeded, which is
// never caused by a create that may yet fail, or contract.ErrRateLimited.
func (s *Store) Reserve(ctx context.Context, claim Claim, limits Limits) (reservation Reservation, err error) {
	retryKey := retryDigest(claim.RetryKey)
	err = s.withTeamLocked(ctx, claim.TeamID, func(tx session) error {
		if retryKey != "" {
			if reservation.Existing, err = tx.madeWith(ctx, claim.TeamID, retryKey); err != nil || reservation.Existing != "" {
				return err
			}
		}
		type allowance struct {
			Limits
			restedAt time.Time
		}
		own, err := first(ctx, tx, func(a *allowance) []any { return []any{&a.MaxSandboxes, &a.CreatesPerMinute, timeColumn{&a.restedAt}} },
			`SELECT max_sandboxes, creates_per_minute, rested_at FROM teams WHERE id = $1`, claim.TeamID)
		if own == nil {
			return cmp.Or(err, error(contract.ErrResourceNotFound.Errorf("the team is not in the database")))
		}
		if err := tx.checkTeamRoom(ctx, claim, cmp.Or(own.MaxSandboxes, limits.MaxSandboxes)); err != nil {
			return err
		}
		if err := tx.checkHostRoom(ctx, claim, limits.MaxTotal); err != nil {
			return err
		}
		if err := tx.spendCreates(ctx, claim, own.restedAt, cmp.Or(own.CreatesPerMinute, limits.CreatesPerMinute)); err != nil {
			return err
		}
		reservation.ID = uuid.NewString()
		return tx.exec(ctx, `INSERT INTO reservations (id, provider, team_id, amount, lasting, retry_key, expires_at) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
			reservation.ID, s.provider, claim.TeamID, claim.Count, claim.Lasting, retryKey, micros(time.Now().Add(HoldFor)))
	})
	return reservation, err
}

func (s session) madeWith(ctx context.Context, teamID, retryKey string) (sandboxID string, err error) {
	id, err := first(ctx, s, oneColumn[string], `SELECT id FROM sandboxes WHERE team_id = $1 AND retry_key = $2 AND ended_at = 0 AND provider = $3`, teamID, retryKey, s.provider)
	if id != nil || err != nil {
		return *cmp.Or(id, new("")), err
	}
	if pending, err := s.count(ctx, `SELECT count(*) FROM reservations WHERE team_id = $1 AND retry_key = $2 AND provider = $3`, teamID, retryKey, s.provider); pending == 0 {
		return "", err
	}
	return "", ErrUndecided
}

func (s session) checkTeamRoom(ctx context.Context, claim Claim, limit int) error {
	refusal := contract.ErrQuotaExceeded.Errorf("this team may have %d sandboxes at a time", limit).Suggest("Kill one, or wait for one to end.")
	return s.checkRoom(ctx, claim.Count, limit, refusal, `provider = $1 AND team_id = $2`, s.provider, claim.TeamID)
}

func (s session) checkHostRoom(ctx context.Context, claim Claim, limit int) error {
	if limit == 0 {
		return nil
	}
	// The lock on this row makes the creates of different teams take turns.
	if err := s.exec(ctx, `UPDATE leases SET holder = holder WHERE name = 'host'`); err != nil {
		return err
	}
	refusal := contract.ErrQuotaExceeded.Errorf("the service is full: it runs %d sandboxes at a time, for all teams together", limit).
		Suggest("Try again later, or ask its operator to raise --max-total-sandboxes.")
	return s.checkRoom(ctx, claim.Count, limit, refusal, `provider = $1`, s.provider)
}

// checkRoom counts in one statement, so that it cannot miss a reservation that is becoming a sandbox.
func (s session) checkRoom(ctx context.Context, wanted, limit int, refusal *contract.Error, condition string, args ...any) error {
	type tally struct{ live, pending int }
	used, err := first(ctx, s, func(t *tally) []any { return []any{&t.live, &t.pending} }, `SELECT
		(SELECT count(*) FROM sandboxes WHERE ended_at = 0 AND `+condition+`) + (SELECT count(*) FROM reservations WHERE lasting AND `+condition+`),
		(SELECT CAST(coalesce(sum(amount), 0) AS BIGINT) FROM reservations WHERE NOT lasting AND `+condition+`)`, args...)
	switch {
	case err != nil:
		return err
	case used.live+wanted > limit:
		refusal.RetryAfter = quotaRetry
		return refusal
	case used.live+used.pending+wanted > limit:
		return ErrUndecided
	}
	return nil
}

// spendCreates is a token bucket that holds a minute's creates, kept as the time when it is full again.
func (s session) spendCreates(ctx context.Context, claim Claim, restedAt time.Time, perMinute int) error {
	debt := max(time.Until(restedAt), 0) + time.Minute/time.Duration(perMinute)*time.Duration(claim.Count)
	if debt > time.Minute {
		refusal := contract.ErrRateLimited.Errorf("this team may create %d sandboxes a minute", perMinute)
		refusal.RetryAfter = min(debt-time.Minute, time.Minute)
		return refusal
	}
	return s.exec(ctx, `UPDATE teams SET rested_at = $1 WHERE id = $2`, micros(time.Now().Add(debt)), claim.TeamID)
}

// Renew keeps a reservation for another [HoldFor].
func (s *Store) Renew(ctx context.Context, reservationID string) error {
	return s.exec(ctx, `UPDATE reservations SET expires_at = $1 WHERE id = $2`, micros(time.Now().Add(HoldFor)), reservationID)
}

// Release gives a reservation up.
func (s *Store) Release(ctx context.Context, reservationID string) error {
	return s.exec(ctx, `DELETE FROM reservations WHERE id = $1`, reservationID)
}

// Abandoned lists the reservations that nobody renews. Their sandboxes may exist all the same.
func (s *Store) Abandoned(ctx context.Context) ([]string, error) {
	return all(ctx, s.session, oneColumn[string], `SELECT id FROM reservations WHERE provider = $1 AND expires_at < $2`, s.provider, now())
}

// Lease gives a piece of work to one holder for [HoldFor], and reports whether holder has it.
// The holder calls it again to keep it.
func (s *Store) Lease(ctx context.Context, name, holder string) (bool, error) {
	return s.changes(ctx, `INSERT INTO leases (name, holder, expires_at) VALUES ($1, $2, $3)
		ON CONFLICT (name) DO UPDATE SET holder = $2, expires_at = $3 WHERE leases.holder = $2 OR leases.expires_at < $4`,
		name, holder, micros(time.Now().Add(HoldFor)), now())
}

// EndLease lets another holder take the work at once.
func (s *Store) EndLease(ctx context.Context, name, holder string) error {
	return s.exec(ctx, `DELETE FROM leases WHERE name = $1 AND holder = $2`, name, holder)
}
