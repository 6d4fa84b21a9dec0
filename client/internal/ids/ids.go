// Package ids makes the ids of sandboxes and snapshots, for the providers that choose their own.
package ids

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

const idBytes = 8

// New returns an id without a provider's name. With an empty retryKey it is random. Otherwise
// the same key always gives the same id, so a repeated create runs into the name that the
// first one took, and the provider can return that sandbox instead of making another.
func New(retryKey string) string {
	seed := cmp.Or(retryKey, rand.Text())
	sum := sha256.Sum256([]byte(seed))
	return hex.EncodeToString(sum[:idBytes])
}

// Valid reports whether [New] could have returned id. Such an id is safe in a path.
func Valid(id string) bool {
	return len(id) == 2*idBytes && strings.Trim(id, "0123456789abcdef") == ""
}
