package store

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
)

const (
	maxKeyLength = 128
	maxReceipts  = 256
)

// receipt is what a request with an Idempotency-Key made.
type receipt struct {
	Order string
	// Digest is sealed, or whoever has the store could test guesses at a secret in the request.
	Digest Sealed[string]
	Result string
}

// Once runs create, unless a request with this Idempotency-Key already has, and returns the id of
// what was made. scope is the path of the table of receipts. The receipt is written in the same
// transaction as the object, so two requests with one key cannot both create it.
func Once(t *Tx, scope []string, key string, params any, create func() (string, error)) (string, error) {
	if key == "" {
		return create()
	}
	if len(key) > maxKeyLength || strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", shape.Invalid("Idempotency-Key", "must have up to %d printable ASCII characters", maxKeyLength)
	}
	encoded, err := json.Marshal(params)
	if err != nil {
		return "", err
	}
	sum := Digest(string(encoded))
	receipts := TableOf[receipt](t, "receipt", scope...)
	if earlier := receipts.Get(key); earlier != nil {
		earlierSum, err := earlier.Digest.Open(t.Store(), "")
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
	if keys := receipts.IDs(); len(keys) >= maxReceipts {
		oldest, order := "", "z"
		for _, other := range keys {
			if at := receipts.Get(other).Order; at < order {
				oldest, order = other, at
			}
		}
		receipts.Delete(oldest)
	}
	receipts.Put(key, &receipt{NewID(""), Seal(t.Store(), sum), result})
	return result, nil
}

// Digest returns the SHA-256 of a text in hex, to store in place of the text.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}
