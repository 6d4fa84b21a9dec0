//go:build linux

package local_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// changes returns a line for each change, and all the diffs.
func (b box) changes(paths ...string) (listing, diff string) {
	b.t.Helper()
	changes, err := b.Changes(b.t.Context(), client.ChangeOptions{Paths: paths, Diff: true})
	check(b.t, err)
	for _, change := range changes {
		listing, diff = listing+fmt.Sprintln(change.Kind, change.Path), diff+change.Diff
	}
	return listing, diff
}

func (b box) expectChanges(want string, paths ...string) (diff string) {
	b.t.Helper()
	got, diff := b.changes(paths...)
	if got != want {
		b.t.Errorf("the changes are\n%swant\n%s", got, want)
	}
	return diff
}

func TestChangesOverAnImageAndASnapshot(t *testing.T) {
	h := newHost(t)
	image := busyboxImage(t, map[string]string{"srv/a": "a\n", "srv/b": "b\n", "srv/dir/c": "c\n", "srv/moved/d": "d\n", "etc/profile": ""}, v1.Config{})
	first := h.create(client.Spec{Image: image, Mounts: []client.Mount{{Source: t.TempDir(), Target: "/mnt/host"}}})
	first.expectChanges("")
	first.run("cd /srv; rm a; echo b2 >b; rm -r dir; mkdir dir; echo e >dir/e; echo 10.0.0.1 db >>/etc/hosts")
	diff := first.expectChanges("modified /etc/hosts\nremoved /srv/a\nmodified /srv/b\nremoved /srv/dir/c\nadded /srv/dir/e\n")
	if strings.Count(diff, "\n+1") != 1 || !strings.Contains(diff, "\n+10.0.0.1 db\n") {
		t.Errorf("what abx wrote to /etc/hosts counts as a change:\n%s", diff)
	}

	fork := first.fork(1)[0]
	fork.expectChanges("")
	fork.run("cd /srv; echo a >a; echo b >b; rm -r dir; echo file >dir; mv moved renamed; mkdir -p ~/closed; mkfifo ~/closed/pipe; chmod 0 ~/closed")
	fork.expectChanges("added /home/user/closed\nadded /home/user/closed/pipe\n", ".")
	check(t, fork.Pause(t.Context()))
	fork.expectChanges("added /srv/a\nmodified /srv/b\nmodified /srv/dir\nremoved /srv/dir/e\nremoved /srv/moved\nremoved /srv/moved/d\nadded /srv/renamed\nadded /srv/renamed/d\n", "/srv")
}

func TestChangesWithAccountsAndADiskLimit(t *testing.T) {
	h := newHost(t)
	for _, spec := range []client.Spec{{Resources: client.Resources{DiskMiB: 16}}, {Accounts: true}} {
		sb := h.create(spec)
		sb.expectChanges("")
		sb.run("umask 077; echo secret >/root/f", asRoot)
		if diff := sb.expectChanges("added /root/f\n"); !strings.HasSuffix(diff, "\n+secret\n") {
			t.Errorf("got %s", diff)
		}
	}
}

func TestGitAppliesTheDiff(t *testing.T) {
	git, h := testbed.Need(t, "git"), newHost(t)
	const (
		prepare = `mkdir p; cd p; seq 100 >long; printf a >bare; printf 'a\r\nb\r\n' >crlf; echo x | tee gone run 'a b' retyped; : >empty; ln -s a link`
		change  = `cd p; sed -i '/^.5$/d; s/^[19]$/&&/' long; echo b >bare; printf 'c\r\n' >>crlf; rm gone empty retyped; chmod +x run; echo y >'a b'
			ln -sf b link; ln -s a retyped; : >new; echo z >"$(printf 'odd\n"\377')"`
		inventory = `cd p; find . ! -type d -printf '%p %y %m %l\n' | sort; find . -type f -print0 | sort -z | xargs -0 cat`
	)
	source := h.create(client.Spec{})
	source.run(prepare)
	sb := source.fork(1)[0]
	sb.run(change)
	_, diff := sb.changes("p")

	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "patch"), []byte(diff), 0o600))
	apply := exec.Command("sh", "-ec", fmt.Sprintf("umask 022; (%s) >/dev/null; %s apply -p3 --whitespace=nowarn patch; %s", prepare, git, inventory))
	apply.Dir, apply.Env = dir, []string{"PATH=/usr/bin:/bin", "LC_ALL=C"}
	got, err := apply.CombinedOutput()
	if want := sb.run(inventory, client.WithEnv("LC_ALL=C")); err != nil || strings.TrimSpace(string(got)) != want {
		t.Errorf("%v: with\n%s\ngot\n%s\nwant\n%s", err, diff, got, want)
	}

	sb.run(`printf '\0' >binary; truncate -s 1T huge; ln -s /etc/passwd outside`)
	_, diff = sb.changes("binary", "huge", "outside")
	for _, want := range []string{"Binary files /dev/null and b/home/user/binary differ", "b/home/user/huge differ, and are too large", "\n+/etc/passwd\n"} {
		if !strings.Contains(diff, want) {
			t.Errorf("%q is not in\n%s", want, diff)
		}
	}
}
