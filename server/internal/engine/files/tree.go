package files

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
)

// openNearest opens the directory path, or its nearest ancestor that exists, and
// returns the names that are missing below that.
func openNearest(path string) (fd int, missing []string, err error) {
	for {
		if fd, err = open(path, directory); !is(err, unix.ENOENT) || path == "/" {
			slices.Reverse(missing)
			return fd, missing, err
		}
		missing, path = append(missing, filepath.Base(path)), filepath.Dir(path)
	}
}

// makeBelow makes each of names, which are at least one, inside the one before, and opens the last.
func makeBelow(dir int, names []string, owner *account.Account) (int, error) {
	err := unix.Mkdirat(dir, names[0], 0o777)
	if err != nil && !is(err, unix.EEXIST) {
		return -1, err
	}
	made := err == nil
	fd, err := openAt(dir, names[0], directory, 0)
	if err != nil {
		return -1, err
	}
	if made {
		chown(fd, owner)
	}
	if len(names) == 1 {
		return fd, nil
	}
	defer unix.Close(fd)
	return makeBelow(fd, names[1:], owner)
}

// ensureDir opens the directory path, making it and its parents if need be.
func ensureDir(path string, owner *account.Account) (fd int, made bool, err error) {
	nearest, missing, err := openNearest(path)
	if err != nil || len(missing) == 0 {
		return nearest, false, err
	}
	defer unix.Close(nearest)
	fd, err = makeBelow(nearest, missing, owner)
	return fd, err == nil, err
}

// MakeDir makes the directory path and its parents, and reports whether it was missing.
func MakeDir(path string, owner *account.Account) (made bool, err error) {
	fd, made, err := ensureDir(path, owner)
	if err != nil {
		return false, failure("mkdir", path, err)
	}
	unix.Close(fd)
	return made, nil
}

// Remove removes path and all that is below it. It removes a link, not its target.
func Remove(path string) error {
	parent, name := split(path)
	dir, err := open(parent, directory)
	if err != nil {
		return failure("remove", path, err)
	}
	defer unix.Close(dir)
	var stat unix.Stat_t
	if err := statAt(dir, name, &stat); err != nil {
		return failure("remove", path, err)
	}
	err = os.RemoveAll(byDescriptor(dir) + "/" + name)
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		path = filepath.Join(parent, strings.TrimPrefix(inner.Path, byDescriptor(dir)))
	}
	return failure("remove", path, err)
}

// MoveOptions adjust a move. The zero value works.
type MoveOptions struct {
	// Owner gets new parents, if the server is root.
	Owner *account.Account
	// CreateOnly refuses to replace anything.
	CreateOnly bool
}

// Move renames source, which may be a link, to destination, and makes the
// destination's parents. Between file systems it copies, and then removes the source.
func Move(ctx context.Context, source, destination string, options MoveOptions) error {
	entry, err := Stat(source)
	if err != nil {
		return err
	}
	if strings.HasPrefix(destination, source+"/") {
		return contract.ErrInvalidArgument.Errorf("cannot move %s into itself, to %s", source, destination)
	}
	err = rename(source, destination, options)
	if is(err, unix.EXDEV) {
		temp := filepath.Join(filepath.Dir(destination), tempName(tempPrefix))
		if err = copyTree(ctx, entry, temp); err == nil {
			err = rename(temp, destination, options)
		}
		if err == nil {
			return Remove(source)
		}
		_ = Remove(temp)
	}
	if options.CreateOnly && is(err, unix.EEXIST) {
		return contract.ErrFileExists.Errorf("%s exists already", destination)
	}
	return failure("move", source+" to "+destination, err)
}

func rename(source, destination string, options MoveOptions) error {
	from, err := open(filepath.Dir(source), directory)
	if err != nil {
		return err
	}
	defer unix.Close(from)
	to, _, err := ensureDir(filepath.Dir(destination), options.Owner)
	if err != nil {
		return err
	}
	defer unix.Close(to)
	if options.CreateOnly {
		return unix.Renameat2(from, filepath.Base(source), to, filepath.Base(destination), unix.RENAME_NOREPLACE)
	}
	return unix.Renameat(from, filepath.Base(source), to, filepath.Base(destination))
}

// copyTree copies root and all that is below it, with modes, times and owners.
func copyTree(ctx context.Context, root Entry, destination string) error {
	var b builder
	copyOne := func(entry Entry) error {
		source := entry.Path
		entry.Path = destination + strings.TrimPrefix(source, root.Path)
		options := WriteOptions{Owner: &account.Account{UID: entry.UID, GID: entry.GID}}
		if !entry.Mode.IsRegular() {
			return b.add(ctx, entry, nil, options)
		}
		file, _, err := Open(source)
		if err != nil {
			return err
		}
		defer file.Close()
		options.Metadata = Metadata(source)
		return b.add(ctx, entry, file, options)
	}
	err := copyOne(root)
	if err == nil && root.Mode.IsDir() {
		err = Walk(ctx, root.Path, WalkOptions{Strict: true}, copyOne)
	}
	if err != nil {
		return err
	}
	return b.finish()
}
