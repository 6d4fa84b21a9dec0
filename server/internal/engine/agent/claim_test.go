package agent

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// withToken opens a store as a server with this token would.
func withToken(t *testing.T, state, token string) *Caller {
	t.Helper()
	e := New(Config{Processes: process.New(process.Options{Env: []string{"ABX_AGENTS_STATE_DIR=" + state}}), Passphrase: token})
	c, err := e.As("ann", "", Guards{Env: func(map[string]string) error { return nil }})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAReceiptNeedsTheServersToken(t *testing.T) {
	state, made := t.TempDir(), 0
	claim := func(c *Caller, body string) (string, error) {
		return write(c, func(t *tx) (string, error) {
			return t.once([]string{"receipts"}, "key", body, func() (string, error) { made++; return "result", nil })
		})
	}
	c := withToken(t, state, "first")
	if _, err := claim(c, "hunter2"); err != nil {
		t.Fatal(err)
	}
	stored, _ := read(c, func(t *tx) ([]byte, error) { return bytes.Clone(tableOf[receipt](t, "", "receipts").raw("key")), nil })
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
