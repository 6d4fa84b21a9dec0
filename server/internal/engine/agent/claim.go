package agent

import (
	"encoding/json"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxKeyLength = 128
	maxReceipts  = 256
)

// receipt is what a request with an Idempotency-Key made.
type receipt struct {
	Order string
	// Digest is sealed, or whoever has the store could test guesses at a secret in the request.
	Digest sealed[string]
	Result string
}

// once runs create, unless a request with this key has done so. It returns the id of what
// was made. Being inside the transaction is what makes the claim atomic.
func (t *tx) once(scope []string, key string, params any, create func() (string, error)) (string, error) {
	if key == "" {
		return create()
	}
	if len(key) > maxKeyLength || strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", invalid("Idempotency-Key", "must have up to %d printable ASCII characters", maxKeyLength)
	}
	encoded, err := json.Marshal(params)
	if err != nil {
		return "", err
	}
	sum, receipts := digest(string(encoded)), tableOf[receipt](t, "receipt", scope...)
	if earlier := receipts.get(key); earlier != nil {
		earlierSum, err := earlier.Digest.open(t.Engine, "")
		if err != nil {
			return "", contract.ErrIdempotencyMismatch.
				Errorf("the Idempotency-Key %q was used before a restart, and the bodies cannot be compared, because the server has no token or a new one", key).
				Suggest("That request was carried out. Use a new key for a new request.")
		}
		if earlierSum != sum {
			return "", contract.ErrIdempotencyMismatch.Errorf("the Idempotency-Key %q came with another body before", key)
		}
		return earlier.Result, nil
	}
	result, err := create()
	if err != nil {
		return "", err
	}
	if keys := receipts.ids(); len(keys) >= maxReceipts {
		oldest, order := "", "z"
		for _, other := range keys {
			if at := receipts.get(other).Order; at < order {
				oldest, order = other, at
			}
		}
		receipts.delete(oldest)
	}
	receipts.put(key, &receipt{newID(""), seal(t.Engine, sum), result})
	return result, nil
}
