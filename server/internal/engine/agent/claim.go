package agent

import (
	"bytes"
	"crypto/sha256"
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
	Order  string
	Digest []byte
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
	digest, receipts := sha256.Sum256(encoded), tableOf[receipt](t, "receipt", scope...)
	if earlier := receipts.get(key); earlier != nil {
		if !bytes.Equal(earlier.Digest, digest[:]) {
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
	receipts.put(key, &receipt{newID(""), digest[:], result})
	return result, nil
}
