package intercept

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// The server moves trees as root. An account that can rename in their parent might put one
// directory in the place of another meanwhile, and must not be given what is in it.
func TestTreeIsNotMergedIntoAnotherAccountsDirectory(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make the directories of two accounts")
	}
	const someone = 1234
	for sourceOwner, merges := range map[int]bool{0: true, someone: false} {
		dir := t.TempDir()
		for _, file := range []string{"source/moved", "target/kept"} {
			check(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(file)), 0o700))
			check(t, os.WriteFile(filepath.Join(dir, file), nil, 0o600))
		}
		check(t, os.Chown(dir+"/source", sourceOwner, 0))
		parent, err := openDir(unix.AT_FDCWD, dir)
		check(t, err)
		moveErr := moveTree(int(parent.Fd()), "source", int(parent.Fd()), "target", 0)
		parent.Close()

		target, err := os.Stat(dir + "/target")
		check(t, err)
		if owner := target.Sys().(*syscall.Stat_t).Uid; owner != 0 {
			t.Errorf("root's directory was given to %d", owner)
		}
		if _, err := os.Stat(dir + "/target/moved"); (err == nil) != merges || (moveErr == nil) != merges {
			t.Errorf("a directory of %d: the move gave %v, and its file %v", sourceOwner, moveErr, err)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
