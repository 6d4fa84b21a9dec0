package layer

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/host/layer/tree"
)

func TestRemoveDeepAndClosedTree(t *testing.T) {
	outside, top := t.TempDir(), filepath.Join(t.TempDir(), "top")
	if err := errors.Join(os.WriteFile(outside+"/canary", nil, 0o600), os.Mkdir(top, 0o700), os.Symlink(outside, top+"/link")); err != nil {
		t.Fatal(err)
	}
	dir, err := tree.OpenDir(unix.AT_FDCWD, top)
	for depth := 0; err == nil && depth < 3*tree.MaxDepth; depth++ {
		parent := dir
		if err = unix.Mkdirat(parent, "nested", 0o700); err == nil {
			dir, err = tree.OpenDir(parent, "nested")
		}
		if depth > 0 {
			err = errors.Join(err, unix.Fchmod(parent, 0))
		}
		unix.Close(parent)
	}
	if err != nil {
		t.Fatal(err)
	}
	unix.Close(dir)
	if err := Remove(top); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Lstat(top); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the tree is still there: %v", err)
	}
	if _, err := os.Stat(outside + "/canary"); err != nil {
		t.Errorf("a link was followed: %v", err)
	}
}
