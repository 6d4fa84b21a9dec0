package account_test

import (
	"errors"
	"os"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
)

func TestLookup(t *testing.T) {
	if own, err := account.Lookup(""); err != nil || own.UID != os.Geteuid() || own.Foreign() {
		t.Errorf("the empty name gave %+v, %v", own, err)
	}
	for _, name := range []string{"root", "0"} {
		if root, err := account.Lookup(name); err != nil || root.UID != 0 || root.Name != "root" {
			t.Errorf("%q gave %+v, %v", name, root, err)
		}
	}
	if _, err := account.Lookup("no-such-user"); !errors.Is(err, contract.ErrUnauthorized) {
		t.Errorf("an unknown name gave %v", err)
	}
}

func TestNamesFallBackToNumbers(t *testing.T) {
	var names account.Names
	got := [...]string{names.User(0), names.Group(0), names.User(1234567), names.Group(1234567)}
	if want := [...]string{"root", "root", "1234567", "1234567"}; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
