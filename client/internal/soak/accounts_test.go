//go:build linux && !race

package soak

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// expectAccounts demands that each account owns its diary, and that only it and root can read that.
func expectAccounts(ctx context.Context, sb *client.Sandbox, n int) error {
	return errors.Join(
		bash(ctx, sb, "root", `[[ $(stat -c %U:%a /etc/passwd /home/{ann,bob}/diary | xargs) == "root:644 ann:600 bob:600" ]]`),
		bash(ctx, sb, "ann", fmt.Sprintf(`[[ $(</home/ann/diary) == %d ]]; refused "Permission denied" cat /home/bob/diary`, n)),
		bash(ctx, sb, "", fmt.Sprintf(`
			refused "Permission denied" touch /planted
			[[ $(sudo id -u) == 0 ]]
			[[ $(sudo -u bob cat /home/bob/diary) == %d ]]
			sudo -u bob sh -c 'setsid sleep 600 >/dev/null 2>&1 &'`, n)))
}

// Each kill has to end another account's process, and remove files that are not the host user's.
func TestAccountCycles(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("an ordinary user's tests run in a user namespace with one id")
	}
	testbed.Need(t, "bash")
	testbed.Need(t, "/usr/sbin/useradd")
	h, ctx, count := newHost(t, t.TempDir()), t.Context(), size(4, 300)
	together(t, count, func(n int) error {
		sb, err := h.Create(ctx, client.Spec{Accounts: true})
		if err != nil {
			return err
		}
		err = bash(ctx, sb, "root", fmt.Sprintf(`for name in ann bob; do useradd --create-home $name; su $name -c 'umask 077; echo %d >~/diary'; done`, n))
		if err == nil {
			err = expectAccounts(ctx, sb, n)
		}
		var forks []*client.Sandbox
		if err == nil && n%2 == 0 {
			forks, err = sb.Fork(ctx, 1)
		}
		// The source goes first, since a fork must not depend on it.
		err = errors.Join(err, sb.Kill(ctx))
		for _, fork := range forks {
			err = errors.Join(err, expectAccounts(ctx, fork, n), fork.Kill(ctx))
		}
		return err
	})
	t.Logf("%d sandboxes and %d forks", count, count/2)
}
