package admission

import (
	"math"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

// usage counts rate and concurrency for each identity and endpoint. Both sets
// are fixed at start-up, so nothing needs to be forgotten.
type usage struct {
	mu       sync.Mutex
	counters map[usageKey]*counter
}

type usageKey struct {
	identity string
	endpoint contract.EndpointID
}

type counter struct {
	spent    float64 // what the token bucket lacks of being full
	refilled time.Time
	running  float64
}

// take counts a call. Its release is nil if there is nothing to give back.
func (u *usage) take(identity string, id contract.EndpointID, rule *policy.Rule) (release func(), err error) {
	rate := rule.Limits[string(limits.RatePerMinute)]
	slots := rule.Limits[string(limits.MaxConcurrency)]
	if rate == 0 && slots == 0 {
		return nil, nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.counters == nil {
		u.counters = map[usageKey]*counter{}
	}
	c := u.counters[usageKey{identity, id}]
	if c == nil {
		c = &counter{}
		u.counters[usageKey{identity, id}] = c
	}
	if rate > 0 {
		now := time.Now()
		c.spent, c.refilled = max(0, c.spent-now.Sub(c.refilled).Minutes()*rate), now
		if lack := c.spent + 1 - rate; lack > 0 {
			refusal := contract.ErrRateLimited.Errorf("%s allows %.0f calls a minute", id, rate)
			refusal.RetryAfter = time.Duration(math.Ceil(lack*60/rate)) * time.Second
			return nil, refusal
		}
	}
	if slots > 0 && c.running >= slots {
		refusal := contract.ErrConcurrencyLimited.Errorf("%s allows %.0f calls at once", id, slots)
		refusal.RetryAfter = time.Second
		return nil, refusal
	}
	c.spent++
	c.running++
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		c.running--
	}, nil
}
