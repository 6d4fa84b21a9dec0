// Package volumefs works on the files of a volume from outside any sandbox.
//
// Sandboxes change those files at the same time, and are not trusted. No link leads out of the
// volume, no pipe holds up a call, and every walk has a limit.
package volumefs

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// EntryBytes is what each file and directory counts for, besides its content.
	EntryBytes = 4096

	maxDepth     = 128
	maxPathBytes = 4096
	maxListed    = 10_000
	// defaultID is the sandbox's user, as which every sandbox sees the files.
	defaultID = 1000
)

// Entry is E2B's VolumeEntryStat.
type Entry struct {
	Name   string    `json:"name"`
	Type   string    `json:"type"`
	Path   string    `json:"path"`
	Size   int64     `json:"size"`
	Mode   uint32    `json:"mode"`
	UID    uint32    `json:"uid"`
	GID    uint32    `json:"gid"`
	Atime  time.Time `json:"atime"`
	Mtime  time.Time `json:"mtime"`
	Ctime  time.Time `json:"ctime"`
	Target string    `json:"target,omitempty"`
}

// Attributes are nil where they are to stay, or to have their defaults. The ids are only noted
// with a file. Its real owner is always the volume's, or sandboxes could not use it.
type Attributes struct{ UID, GID, Mode *uint32 }

func (a Attributes) check() error {
	if a.Mode != nil && *a.Mode > uint32(fs.ModePerm) {
		return contract.ErrInvalidArgument.Errorf("the mode %#o has more than permissions", *a.Mode).Suggest("Give one from 0 to 0o777.")
	}
	return nil
}

// Tree is an open volume.
type Tree struct{ root *os.Root }

// Close lets go of the volume.
func (t *Tree) Close() error { return t.root.Close() }

// inside returns a caller's path as a name in the root.
func inside(given string) (string, error) {
	name := path.Clean("/" + given)[1:]
	if len(name) > maxPathBytes || strings.Count(name, "/") >= maxDepth {
		return "", contract.ErrInvalidArgument.Errorf("a path may have %d bytes and %d levels", maxPathBytes, maxDepth)
	}
	return path.Clean(name), nil
}

// explain words an error for the caller, without any path of this machine.
func explain(err *error, given string) {
	if *err == nil {
		return
	}
	if coded, ok := errors.AsType[*contract.Error](*err); ok {
		*err = coded
		return
	}
	cause := *err
	for errors.Unwrap(cause) != nil {
		cause = errors.Unwrap(cause)
	}
	switch is := func(target error) bool { return errors.Is(*err, target) }; {
	case is(fs.ErrNotExist), is(syscall.ENOTDIR):
		*err = contract.ErrResourceNotFound.Errorf("the path %q was not found", given)
	case is(fs.ErrExist):
		*err = contract.ErrConflict.Errorf("the path %q exists already", given)
	case is(syscall.EISDIR):
		*err = contract.ErrConflict.Errorf("the path %q is a directory", given)
	case is(syscall.ENOSPC), is(syscall.EDQUOT), is(syscall.EIO):
		*err = contract.ErrProvider.Errorf("the service's disk: %s", cause)
	default:
		*err = contract.ErrInvalidArgument.Errorf("the path %q: %s", given, cause)
	}
}
