package acceptance

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/scripts/internal/repo"
)

// place is a directory in which commands run.
type place struct {
	t   *testing.T
	dir string
	env []string
	// ordinary drops root's rights, if the test has them.
	ordinary bool
}

const nobody = 65534

// newPlace returns an empty directory that every user can reach. The user's own git
// configuration, workspace and sandboxes play no part there.
func newPlace(t *testing.T) place {
	t.Helper()
	dir, err := os.MkdirTemp("", "abx-accept")
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return place{t: t, dir: dir, env: append(os.Environ(),
		"GOWORK=", "MAKEFLAGS=", "CGO_ENABLED=0", "GIT_CONFIG_GLOBAL=/dev/null",
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@localhost", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@localhost")}
}

// scratchClone returns a repository that has the checkout's files as they are now.
func scratchClone(t *testing.T) place {
	t.Helper()
	checkout, err := repo.Current()
	if err != nil {
		t.Fatal(err)
	}
	clone := newPlace(t)
	clone.with("FROM=" + string(checkout)).sh(`git -C "$FROM" ls-files -coz --exclude-standard | tar -C "$FROM" --null -T - -cf - | tar -xf -
		git init -q -b main && git add -A && git commit -qm start`)
	return clone
}

// rebuildsEverything marks a test that compiles the whole project anew, under another version,
// module path or platform. CI passes -short, and leaves those to make soak.
func rebuildsEverything(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles the whole project anew")
	}
}

// prefix is what the module paths start with.
func (p place) prefix() string {
	return p.sh(`sed -n 's|^module \(.*\)/contract$|\1|p' contract/go.mod`)
}

func (p place) with(env ...string) place {
	p.env = append(p.env[:len(p.env):len(p.env)], env...)
	return p
}

func (p place) try(script string) (string, error) {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = p.dir, p.env
	if p.ordinary && os.Getuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	output, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func (p place) sh(script string) string {
	p.t.Helper()
	output, err := p.try(script)
	if err != nil {
		p.t.Fatalf("%s\n%v\n%s", script, err, output)
	}
	return output
}

func (p place) expect(script, want string) {
	p.t.Helper()
	if got := p.sh(script); got != want {
		p.t.Errorf("%s\ngot  %q\nwant %q", script, got, want)
	}
}

// ordinaryUser returns the home of a user who has no rights, no Go, and these programs on PATH.
func ordinaryUser(t *testing.T, programs string) place {
	t.Helper()
	home := newPlace(t)
	if os.Getuid() == 0 {
		if err := os.Chown(home.dir, nobody, nobody); err != nil {
			t.Fatal(err)
		}
	}
	home.ordinary, home.env = true, []string{"HOME=" + home.dir, "PATH=" + programs + ":/usr/bin:/bin"}
	return home
}

// mainJob creates a sandbox with the abx in a directory, works in it and kills it.
func mainJob(t *testing.T, programs ...string) {
	t.Helper()
	ordinaryUser(t, filepath.Join(programs...)).expect(`
		id=$(abx create)
		echo 'in a sandbox' >note
		abx upload "$id" note note >/dev/null
		abx exec "$id" -- sh -c 'tr a-z A-Z <note >loud; whoami'
		abx download "$id" loud loud >/dev/null
		cat loud
		abx kill "$id" >/dev/null 2>&1
		abx exec "$id" -- true 2>&1 | grep -o E2009`, "user\nIN A SANDBOX\nE2009")
}
