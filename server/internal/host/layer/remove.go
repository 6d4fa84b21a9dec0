package layer

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/host/idmap"
	"github.com/agent-sandbox-go/abx/server/internal/host/layer/tree"
)

// hoistDepth bounds the descriptors that a removal holds.
const hoistDepth = 64

// maxPasses is more than the number of entries that setting up a sandbox makes.
const maxPasses = 1000

// Remove removes a tree in which no workload runs any more, whatever its modes and its depth.
func Remove(dir string) error {
	ids, err := idmap.ReadNote(dir)
	if err != nil {
		return err
	}
	// The note goes last, so that another attempt can still find it.
	if ids.HasAccounts() {
		if err := removeSubdirs(ids, dir); err != nil {
			return err
		}
	}
	return removeOwn(dir)
}

// removeSubdirs removes the trees in dir, which may hold files of subordinate ids.
func removeSubdirs(ids idmap.Map, dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		subtree := filepath.Join(dir, entry.Name())
		if !entry.IsDir() || unix.Rmdir(subtree) == nil {
			continue
		}
		if !ids.Shifted() { // root needs no help
			if _, err := emptyJob.run(context.Background(), ids, subtree); err != nil {
				return &fs.PathError{Op: "remove", Path: subtree, Err: err}
			}
			if unix.Rmdir(subtree) == nil {
				continue
			}
		}
		if err := removeOwn(subtree); err != nil {
			return err
		}
	}
	return nil
}

var emptyJob = job{name: "__abx-empty", work: func(files []int) (int64, error) { return 0, empty(files[0]) }}

// removeOwn removes a tree whose directories this process may change the modes of.
func removeOwn(dir string) error {
	// When a supervisor is killed during set-up, the sandbox's first process goes on making
	// entries until it notices. Each pass that fails means that it has made one more.
	err := removeOnce(dir)
	for pass := 1; pass < maxPasses && errors.Is(err, unix.ENOTEMPTY); pass++ {
		err = removeOnce(dir)
	}
	return err
}

func removeOnce(dir string) error {
	top, err := tree.OpenDir(unix.AT_FDCWD, dir)
	if err == nil {
		defer unix.Close(top)
		err = empty(top)
	}
	if err == nil {
		err = unix.Rmdir(dir)
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "remove", Path: dir, Err: err}
	}
	return nil
}

func empty(top int) error {
	r := remover{top: top, hoisted: true}
	for r.hoisted {
		r.hoisted = false
		if err := r.empty(top, 0); err != nil {
			return err
		}
	}
	return nil
}

// remover moves a directory that lies too deep to the top, for a later pass.
type remover struct {
	top     int
	hoisted bool
}

func (r *remover) empty(dir, depth int) error {
	return tree.EachEntry(dir, func(name string, stat *unix.Stat_t) error {
		if !tree.IsDir(stat) {
			return unix.Unlinkat(dir, name, 0)
		}
		if stat.Mode&0o700 != 0o700 {
			if err := unix.Fchmodat(dir, name, 0o700, 0); err != nil {
				return err
			}
		}
		if depth == hoistDepth {
			r.hoisted = true
			return unix.Renameat(dir, name, r.top, rand.Text())
		}
		sub, err := tree.OpenDir(dir, name)
		if err != nil {
			return err
		}
		defer unix.Close(sub)
		if err := r.empty(sub, depth+1); err != nil {
			return err
		}
		return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
	})
}
