package files

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
)

// slowToFree is the size from which a replaced file is freed in the background.
const slowToFree = 4 << 20

// WriteOptions adjust a write. The zero value works.
type WriteOptions struct {
	// Owner gets a new file and new parents, if the server is root. An old file keeps its own.
	Owner *account.Account
	// Mode, if set, is the permission bits. Otherwise an old file keeps its own,
	// and a new one has 0666 less the umask.
	Mode *uint32
	// Modified, if set, is the modification time.
	Modified time.Time
	// Metadata replaces the file's metadata.
	Metadata map[string]string
	// CreateOnly refuses to overwrite.
	CreateOnly bool
	// MaxBytes, if positive, refuses more content than that.
	MaxBytes int64
	// Attempt, if set, keeps the content from being put in place once it has been superseded.
	Attempt *Attempt

	// force replaces a read-only file, a link or a special file, as tar does.
	force bool
}

// Write makes path hold content, and makes its parents. Until all the content has
// come nothing can be seen of it, and if content fails nothing has changed. A FIFO
// or a device is written to as the content comes, for as long as ctx lasts.
func Write(ctx context.Context, path string, content io.Reader, options WriteOptions) (size int64, err error) {
	w := writer{WriteOptions: options, path: path, old: -1}
	size, err = w.write(ctx, content)
	if source, ok := errors.AsType[sourceError](err); ok {
		return size, source.err
	}
	if w.CreateOnly && is(err, unix.EEXIST) {
		return size, contract.ErrFileExists.Errorf("%s exists already", path)
	}
	return size, failure("write", path, err)
}

type writer struct {
	WriteOptions
	path, name string
	dir        int
	old        int // the file that is there, as O_PATH, or -1
	oldStat    unix.Stat_t
	draft      *draft
}

func (w *writer) write(ctx context.Context, content io.Reader) (size int64, err error) {
	parent, name := split(w.path)
	nearest, missing, err := openNearest(parent)
	if err != nil {
		return 0, err
	}
	defer unix.Close(nearest)
	w.dir, w.name = nearest, name
	defer w.closeOld()
	if len(missing) == 0 {
		if err := w.inspect(); err != nil {
			return 0, err
		}
	}
	if w.old >= 0 && kind(&w.oldStat) != unix.S_IFREG && !w.force {
		return w.stream(ctx, content)
	}

	w.draft, err = newDraft(nearest, 0o666)
	elsewhere := w.old >= 0 && is(err, unix.EACCES, unix.EPERM, unix.EROFS)
	if elsewhere {
		var temp int
		if temp, err = unix.Open(os.TempDir(), directory|unix.O_CLOEXEC, 0); err == nil {
			defer unix.Close(temp)
			w.draft, err = newDraft(temp, 0o600)
		}
	}
	if err != nil {
		return 0, err
	}
	defer w.draft.discard()
	if w.draft.size, err = receive(ctx, w.draft, content, bufferSize, w.path, w.MaxBytes); err != nil {
		return 0, err
	}

	done, err := w.Attempt.Begin()
	if err != nil {
		return 0, err
	}
	defer done()
	if len(missing) > 0 {
		if w.dir, err = makeBelow(nearest, missing, w.Owner); err != nil {
			return 0, err
		}
		defer unix.Close(w.dir)
		// The draft may be named in w.dir by then, so it must be gone before that is closed.
		defer w.draft.unname()
	}
	if elsewhere {
		return w.draft.size, w.overwrite()
	}
	return w.draft.size, w.commit()
}

// inspect looks at what is at the path, and refuses it if it may not be written.
func (w *writer) inspect() (err error) {
	if w.old, err = openAt(w.dir, w.name, unix.O_PATH, 0); is(err, unix.ENOENT) {
		return nil
	}
	if err == nil {
		err = unix.Fstat(w.old, &w.oldStat)
	}
	switch {
	case err != nil:
		return err
	case kind(&w.oldStat) == unix.S_IFDIR:
		return unix.EISDIR
	case w.CreateOnly:
		return unix.EEXIST
	case w.force:
		return nil
	case kind(&w.oldStat) == unix.S_IFLNK:
		return unix.ELOOP
	}
	return unix.Faccessat(w.dir, w.name, unix.W_OK, 0)
}

func (w *writer) closeOld() {
	switch {
	case w.old < 0:
	case w.oldStat.Size >= slowToFree:
		go unix.Close(w.old)
	default:
		unix.Close(w.old)
	}
}

func (w *writer) commit() error {
	if w.old < 0 {
		err := w.create()
		if !is(err, unix.EEXIST) {
			return err
		}
		// Another writer came first.
		if err := w.inspect(); err != nil {
			return err
		}
	}
	regular := w.old >= 0 && kind(&w.oldStat) == unix.S_IFREG
	if regular && !w.force && w.oldStat.Nlink > 1 {
		return w.overwrite()
	}
	if !regular {
		chown(w.draft.fd, w.Owner)
	} else if w.inherit() != nil && !w.force {
		return w.overwrite()
	}
	if err := w.dress(w.draft.fd); err != nil {
		return err
	}
	err := w.draft.replace(w.dir, w.name)
	if regular && is(err, unix.EBUSY, unix.EPERM, unix.EACCES, unix.EXDEV) {
		return w.overwrite()
	}
	if err == nil {
		w.touch()
	}
	return err
}

func (w *writer) create() error {
	chown(w.draft.fd, w.Owner)
	if err := w.dress(w.draft.fd); err != nil {
		return err
	}
	if err := w.draft.link(w.dir, w.name); err != nil {
		return err
	}
	// Watchers then see what E2B's do for a new file: a creation, a change of attributes, a write.
	_ = unix.UtimesNanoAt(w.dir, w.name, nil, unix.AT_SYMLINK_NOFOLLOW)
	w.touch()
	return nil
}

// inherit gives the draft the old file's owner, attributes and mode.
func (w *writer) inherit() error {
	if w.Mode == nil {
		w.Mode = new(w.oldStat.Mode & 0o7777)
	}
	copyAttributes(w.draft.fd, w.old)
	return unix.Fchown(w.draft.fd, int(w.oldStat.Uid), int(w.oldStat.Gid))
}

// dress sets the metadata while the mode still allows that, and then the mode.
func (w *writer) dress(fd int) error {
	if err := setMetadata(fd, w.path, w.Metadata); err != nil || w.Mode == nil {
		return err
	}
	return unix.Fchmod(fd, *w.Mode)
}

// touch sets the modification time alone, which inotify reports as a write.
func (w *writer) touch() { setModified(w.dir, w.name, w.Modified) }

// setModified takes the zero time for the present.
func setModified(dir int, name string, modified time.Time) {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}
	if !modified.IsZero() {
		times[1], _ = unix.TimeToTimespec(modified)
	}
	_ = unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW)
}

// overwrite copies the draft into the old file, which cannot be replaced.
func (w *writer) overwrite() error {
	file, err := os.OpenFile(byDescriptor(w.old), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := w.draft.copyInto(file); err != nil {
		return err
	}
	if w.Mode != nil && *w.Mode == w.oldStat.Mode&0o7777 {
		w.Mode = nil // Only its owner may set it, even to what it is.
	}
	clearMetadata(int(file.Fd()))
	if !w.Modified.IsZero() {
		w.touch()
	}
	return w.dress(int(file.Fd()))
}

// stream writes to a FIFO or a device.
func (w *writer) stream(ctx context.Context, content io.Reader) (int64, error) {
	file, err := os.OpenFile(byDescriptor(w.old), os.O_WRONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if is(err, unix.ENXIO) {
		return 0, contract.ErrConflict.Errorf("write %s: it is a FIFO that nobody reads, or a socket", w.path).
			Suggest("Start its reader first.")
	}
	if err != nil {
		return 0, err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	return receive(ctx, file, content, 1, w.path, w.MaxBytes)
}

// chown hands a new file to its owner. A server that is not root keeps it.
func chown(fd int, owner *account.Account) {
	if owner.Foreign() {
		_ = unix.Fchownat(fd, "", owner.UID, owner.GID, unix.AT_EMPTY_PATH)
	}
}
