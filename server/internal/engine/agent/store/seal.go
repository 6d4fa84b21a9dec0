package store

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"

	"github.com/agent-sandbox-go/abx/contract"
)

// keyRounds slows down anyone who has the store and guesses at a weak token.
const keyRounds = 200_000

// Sealed is a value that is stored encrypted, since an agent may be able to read the store.
type Sealed[T any] []byte

func newCipher(passphrase string, salt []byte) func() cipher.AEAD {
	return func() cipher.AEAD {
		// None of these fails for a key of 32 bytes.
		key, _ := pbkdf2.Key(sha256.New, cmp.Or(passphrase, rand.Text()), salt, keyRounds, 32)
		block, _ := aes.NewCipher(key)
		aead, _ := cipher.NewGCMWithRandomNonce(block)
		return aead
	}
}

// Seal encrypts a value. An empty value is stored as nothing, so reading it back needs no key.
func Seal[T any](s *Store, value T) Sealed[T] {
	plain, _ := json.Marshal(value) // Secrets are strings.
	if text := string(plain); text == "null" || text == "{}" {
		return nil
	}
	return s.cipher().Seal(nil, nil, plain, nil)
}

// Open decrypts the value. If the key has changed since it was sealed, the error calls the lost value what.
func (v Sealed[T]) Open(s *Store, what string) (value T, err error) {
	if len(v) == 0 {
		return value, nil
	}
	plain, err := s.cipher().Open(nil, nil, v, nil)
	if err != nil {
		return value, contract.ErrCredentialUnavailable.Errorf("%s did not outlast a restart, because the server has no token or a new one", what)
	}
	return value, json.Unmarshal(plain, &value)
}
