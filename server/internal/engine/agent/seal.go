package agent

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

// sealed is a value that is stored encrypted, since an agent may be able to read the store.
type sealed[T any] []byte

func newCipher(passphrase string, salt []byte) func() cipher.AEAD {
	return func() cipher.AEAD {
		// None of these fails for a key of 32 bytes.
		key, _ := pbkdf2.Key(sha256.New, cmp.Or(passphrase, rand.Text()), salt, keyRounds, 32)
		block, _ := aes.NewCipher(key)
		aead, _ := cipher.NewGCMWithRandomNonce(block)
		return aead
	}
}

// seal stores nothing for an empty value, which thus needs no key.
func seal[T any](e *Engine, value T) sealed[T] {
	plain, _ := json.Marshal(value) // Secrets are strings.
	if text := string(plain); text == "null" || text == "{}" {
		return nil
	}
	return e.cipher().Seal(nil, nil, plain, nil)
}

// open names what was lost, if the key is no longer the same.
func (s sealed[T]) open(e *Engine, what string) (value T, err error) {
	if len(s) == 0 {
		return value, nil
	}
	plain, err := e.cipher().Open(nil, nil, s, nil)
	if err != nil {
		return value, contract.ErrCredentialUnavailable.Errorf("%s did not outlast a restart, because the server has no token or a new one", what)
	}
	return value, json.Unmarshal(plain, &value)
}
