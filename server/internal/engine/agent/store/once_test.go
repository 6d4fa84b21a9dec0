package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
)

// withToken opens a store as a server with this token would.
func withToken(t *testing.T, state, token string) *Store {
	t.Helper()
	s, err := Open(Options{Dir: state, Passphrase: token})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestAReceiptNeedsTheServersToken(t *testing.T) {
	state := t.TempDir()
	made := 0
	claim := func(c *Store, body string) (result string, err error) {
		err = c.Update("ann", func(t *Tx) error {
			result, err = Once(t, []string{"receipts"}, "key", body, func() (string, error) { made++; return "result", nil })
			return err
		})
		return result, err
	}
	c := withToken(t, state, "first")
	if _, err := claim(c, "hunter2"); err != nil {
		t.Fatal(err)
	}
	var stored []byte
	_ = c.View("ann", func(t *Tx) error {
		stored = bytes.Clone(TableOf[receipt](t, "", "receipts").Raw("key"))
		return nil
	})
	sum := sha256.Sum256([]byte(`"hunter2"`))
	for _, guess := range []string{base64.StdEncoding.EncodeToString(sum[:]), hex.EncodeToString(sum[:])} {
		if len(stored) == 0 || bytes.Contains(stored, []byte(guess)) {
			t.Errorf("a guess at the body can be checked against %s", stored)
		}
	}
	c.Close()

	c = withToken(t, state, "first")
	if result, err := claim(c, "hunter2"); result != "result" || err != nil {
		t.Errorf("the same body after a restart gave %q, %v", result, err)
	}
	if _, err := claim(c, "hunter3"); !errors.Is(err, contract.ErrIdempotencyMismatch) || !strings.Contains(err.Error(), "another body") {
		t.Errorf("another body gave %v", err)
	}
	c.Close()

	c = withToken(t, state, "second")
	defer c.Close()
	if _, err := claim(c, "hunter2"); !errors.Is(err, contract.ErrIdempotencyMismatch) || !strings.Contains(err.Error(), "cannot be compared") {
		t.Errorf("under another token it gave %v", err)
	}
	if made != 1 {
		t.Errorf("the request was carried out %d times", made)
	}
}
