// Package layer copies, measures and removes the trees that a local sandbox writes.
//
// A layer is in overlayfs's format: a deleted file is a whiteout, and a directory that
// hides the ones below it is marked opaque. Its content is the workload's, so nothing
// here follows a link in it or needs its permissions.
package layer

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// maxDepth bounds the nesting of what is copied or measured.
const maxDepth = 1000

var errTooDeep = fmt.Errorf("directories are nested more than %d deep", maxDepth)

func openDir(parent int, name string) (int, error) {
	return unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// eachEntry calls visit for every entry of dir that is still there when its turn comes.
func eachEntry(dir int, visit func(name string, stat *unix.Stat_t) error) error {
	fd, err := openDir(dir, ".")
	if err != nil {
		return err
	}
	listing := os.NewFile(uintptr(fd), ".")
	names, err := listing.Readdirnames(0)
	listing.Close()
	if err != nil {
		return err
	}
	for _, name := range names {
		var stat unix.Stat_t
		err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		if err == nil {
			err = visit(name, &stat)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil
}

func isDir(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }
