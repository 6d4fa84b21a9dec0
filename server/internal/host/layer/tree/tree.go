// Package tree walks and merges the trees of package layer, by descriptor and in this process. It
// imports little, since the builder uses it too.
package tree

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// None stands in place of a directory's descriptor.
const None = -1

// MaxDepth bounds the nesting of what is copied or measured.
const MaxDepth = 1000

var errTooDeep = fmt.Errorf("directories are nested more than %d deep", MaxDepth)

// OpenDir opens a directory, and follows no link to it.
func OpenDir(parent int, name string) (int, error) {
	return unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// EachEntry calls visit for every entry of dir that is still there when its turn comes.
func EachEntry(dir int, visit func(name string, stat *unix.Stat_t) error) error {
	fd, err := OpenDir(dir, ".")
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

// IsDir reports whether stat is of a directory.
func IsDir(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }
