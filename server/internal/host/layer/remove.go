package layer

import (
	"crypto/rand"
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// hoistDepth bounds the descriptors that a removal holds.
const hoistDepth = 64

// maxPasses is more than the number of entries that setting up a sandbox makes.
const maxPasses = 1000

// Remove removes a tree in which no workload runs any more, whatever its modes and its depth.
func Remove(dir string) error {
	// When a supervisor is killed during set-up, the sandbox's first process goes on making
	// entries until it notices. Each pass that fails means that it has made one more.
	err := removeOnce(dir)
	for pass := 1; pass < maxPasses && errors.Is(err, unix.ENOTEMPTY); pass++ {
		err = removeOnce(dir)
	}
	return err
}

func removeOnce(dir string) error {
	top, err := openDir(unix.AT_FDCWD, dir)
	if err == nil {
		defer unix.Close(top)
		r := remover{top: top, hoisted: true}
		for err == nil && r.hoisted {
			r.hoisted = false
			err = r.empty(top, 0)
		}
	}
	if err == nil {
		err = unix.Rmdir(dir)
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "remove", Path: dir, Err: err}
	}
	return nil
}

// remover moves a directory that lies too deep to the top, for a later pass.
type remover struct {
	top     int
	hoisted bool
}

func (r *remover) empty(dir, depth int) error {
	return eachEntry(dir, func(name string, stat *unix.Stat_t) error {
		if !isDir(stat) {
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
		sub, err := openDir(dir, name)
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
