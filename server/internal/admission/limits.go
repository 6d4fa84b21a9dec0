package admission

import (
	"math"
	"slices"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

// Limit returns the policy's limit, or else the endpoint's default. 0 is unlimited.
// It is for the server's own API. The faces that speak E2B's protocols use [Call.PolicyLimit].
func (c *Call) Limit(key limits.Key) float64 {
	if n, set := c.Rule.Limits[string(key)]; set {
		return n
	}
	uploads := slices.Contains(c.Endpoint.Params, "overwrite")
	transfers := uploads || c.Endpoint.ID == contract.EndpointDownload
	if size := c.gate.config.MaxUploadSize; key == limits.MaxBytes && size > 0 && transfers {
		return float64(size)
	}
	for _, limit := range c.Endpoint.Limits {
		if limit.Key == string(key) {
			return limit.Default
		}
	}
	if key != limits.MaxRequestBytes {
		return 0
	}
	if !uploads {
		return limits.DefaultMaxRequestBytes
	}
	// The body of an upload is its file in base64, and a little JSON.
	if size := c.Limit(limits.MaxBytes); size > 0 {
		return 4*math.Ceil(size/3) + 65536
	}
	return 0
}

// Clamp returns the value that a request asked for, or fallback if it asked for none, but no more than [Call.Limit].
func (c *Call) Clamp(key limits.Key, asked, fallback float64) float64 {
	if asked <= 0 || math.IsNaN(asked) {
		asked = fallback
	}
	if most := c.Limit(key); most > 0 {
		return min(asked, most)
	}
	return asked
}

// PolicyLimit returns a limit only if the policy sets it, and else 0 for unlimited. It is for
// E2B's protocols, whose clients expect none of the endpoint table's defaults.
func (c *Call) PolicyLimit(key limits.Key) int64 { return int64(c.Rule.Limits[string(key)]) }

// PolicyLimitUpTo is [Call.PolicyLimit] for a face with a ceiling of its own, which a policy can only lower.
func (c *Call) PolicyLimitUpTo(key limits.Key, ceiling int64) int64 {
	if most := c.PolicyLimit(key); most > 0 {
		return min(most, ceiling)
	}
	return ceiling
}

// PolicySeconds is [Call.PolicyLimit] for timeout_seconds, which may have a fraction.
func (c *Call) PolicySeconds() float64 { return c.Rule.Limits[string(limits.TimeoutSeconds)] }

// PolicyTimeout is [Call.PolicySeconds] as a duration.
func (c *Call) PolicyTimeout() time.Duration {
	return time.Duration(c.PolicySeconds() * float64(time.Second))
}

// RequestTooLarge is the refusal of a request above max_request_bytes, in E2B's protocols.
func RequestTooLarge(most int64) error {
	err := contract.ErrPayloadTooLarge.Errorf("the request is larger than the limit of %d bytes", most)
	err.Limit = most
	return err
}
