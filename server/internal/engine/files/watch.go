package files

import (
	"bytes"
	"context"
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
)

// Op is a kind of change.
type Op int

// The changes. A rename is Renamed under the old name and Created under the new.
const (
	Created Op = iota + 1
	Written
	Removed
	Renamed
	AttributesChanged
)

// Event is a change below a watched directory.
type Event struct {
	Op    Op
	Path  string
	IsDir bool
}

// WatchOptions adjust a watch. The zero value watches one directory.
type WatchOptions struct {
	Recursive bool
	// Keep is as in [WalkOptions].
	Keep func(path string) bool
	// LocalOnly refuses a network or FUSE file system, where changes made elsewhere go unseen.
	LocalOnly bool
}

// Watcher reports the changes below a directory. It reads inotify itself: hiding
// the steps of a [Write] takes rename cookies, which fsnotify keeps private.
type Watcher struct {
	root    string
	options WatchOptions
	inotify *os.File
	dirs    map[int]string // by watch descriptor

	events chan Event
	ctx    context.Context
	cancel context.CancelCauseFunc

	// swaps has the cookie of a rename from a draft's name, until its other half comes.
	swaps map[uint32]bool
	// displaced has the paths whose old file is about to be exchanged for a draft.
	displaced map[string]bool
}

const watchedEvents = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB |
	unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_EXCL_UNLINK

// Watch arms a watch on the directory root, which lasts until ctx ends or it is closed.
func Watch(ctx context.Context, root string, options WatchOptions) (*Watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, outOfWatches(root, "max_user_instances")
	}
	w := &Watcher{root: root, options: options, inotify: os.NewFile(uintptr(fd), "inotify"), dirs: map[int]string{}, events: make(chan Event, 64)}
	w.swaps, w.displaced = map[uint32]bool{}, map[string]bool{}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	if err := w.add(root, false); err != nil {
		w.cancel(err)
		w.inotify.Close()
		return nil, err
	}
	context.AfterFunc(w.ctx, func() { w.inotify.Close() })
	go func() {
		defer close(w.events)
		w.cancel(w.run())
	}()
	return w, nil
}

// Events is closed when the watch has ended, and [Watcher.Err] then says why.
func (w *Watcher) Events() <-chan Event { return w.events }

// Err returns why the watch ended: its context did, it was closed, the directory
// is gone, or changes came faster than they were taken.
func (w *Watcher) Err() error { return context.Cause(w.ctx) }

// Close ends the watch.
func (w *Watcher) Close() { w.cancel(nil) }

func outOfWatches(path, setting string) error {
	return contract.ErrFileOperation.Errorf("watch %s: the system allows no more watches", path).
		Suggest("Close other watches, watch fewer directories, or raise fs.inotify." + setting + ".")
}

func (w *Watcher) control(use func(inotify int)) error {
	conn, _ := w.inotify.SyscallConn()
	return conn.Control(func(fd uintptr) { use(int(fd)) })
}

// add watches dir, and in a recursive watch what is below it. For a directory that
// has just appeared it reports the contents, which came before the watch could.
func (w *Watcher) add(dir string, report bool) error {
	if err := w.addOne(dir); err != nil || !w.options.Recursive {
		return err
	}
	return Walk(w.ctx, dir, WalkOptions{Keep: w.options.Keep}, func(entry Entry) error {
		if report {
			w.emit(Created, entry.Path, entry.Mode.IsDir())
		}
		if entry.Mode.IsDir() {
			return unlessOutOfReach(w.addOne(entry.Path))
		}
		return nil
	})
}

func unlessOutOfReach(err error) error {
	if is(err, fs.ErrNotExist, fs.ErrPermission, unix.ENOTDIR, contract.ErrInvalidPath) {
		return nil
	}
	return err
}

func (w *Watcher) addOne(dir string) error {
	fd, err := open(dir, directory)
	if err != nil {
		return failure("watch", dir, err)
	}
	defer unix.Close(fd)
	if dir == w.root && w.options.LocalOnly && remote(fd) {
		return contract.ErrInvalidArgument.Errorf("cannot watch path on network filesystem: %s", dir).
			Suggest("Allow network mounts, and expect to miss changes made elsewhere.")
	}
	var id int
	if closed := w.control(func(inotify int) { id, err = unix.InotifyAddWatch(inotify, byDescriptor(fd), watchedEvents) }); closed != nil {
		return closed
	}
	if is(err, unix.ENOSPC) {
		return outOfWatches(dir, "max_user_watches")
	}
	if err == nil {
		w.dirs[id] = dir
	}
	return failure("watch", dir, err)
}

func remote(fd int) bool {
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) != nil {
		return false
	}
	switch uint32(stat.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC:
		return true
	}
	return false
}

// drop ends the watches on dir and below it.
func (w *Watcher) drop(dir string) {
	for id, path := range w.dirs {
		if path == dir || strings.HasPrefix(path, dir+"/") {
			delete(w.dirs, id)
			_ = w.control(func(inotify int) { _, _ = unix.InotifyRmWatch(inotify, uint32(id)) })
		}
	}
}

func (w *Watcher) emit(op Op, path string, isDir bool) {
	select {
	case w.events <- Event{Op: op, Path: path, IsDir: isDir}:
	case <-w.ctx.Done():
	}
}

type rawEvent struct {
	id           int
	mask, cookie uint32
	name         string
}

func (w *Watcher) run() error {
	buffer := make([]byte, 32<<10)
	for {
		n, err := w.inotify.Read(buffer)
		if err != nil {
			return err
		}
		for data := buffer[:n]; len(data) > 0; {
			field := func(i int) uint32 { return binary.NativeEndian.Uint32(data[4*i:]) }
			size := unix.SizeofInotifyEvent + int(field(3))
			name := bytes.TrimRight(data[unix.SizeofInotifyEvent:size], "\x00")
			if err := w.handle(rawEvent{id: int(int32(field(0))), mask: field(1), cookie: field(2), name: string(name)}); err != nil {
				return err
			}
			data = data[size:]
		}
	}
}

func (w *Watcher) handle(raw rawEvent) error {
	if raw.mask&unix.IN_Q_OVERFLOW != 0 {
		return contract.ErrOutputDropped.Errorf("watch %s: changes came faster than they were read, and some are lost", w.root).
			Suggest("Watch again, and list the directory to catch up.")
	}
	dir, watched := w.dirs[raw.id]
	switch {
	case !watched:
		return nil
	case raw.mask&(unix.IN_DELETE_SELF|unix.IN_MOVE_SELF|unix.IN_IGNORED) != 0 && dir == w.root:
		return contract.ErrFileNotFound.Errorf("watch %s: the directory was removed or moved", w.root)
	case raw.mask&unix.IN_IGNORED != 0:
		delete(w.dirs, raw.id)
		return nil
	case raw.name == "":
		return nil // Its parent reports a directory's own changes.
	}
	path, isDir := filepath.Join(dir, raw.name), raw.mask&unix.IN_ISDIR != 0
	if w.swallowSwap(raw, path) || w.hidden(raw, path) {
		return nil
	}
	switch {
	case raw.mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		w.emit(Created, path, isDir)
		if isDir && w.options.Recursive {
			return unlessOutOfReach(w.add(path, true))
		}
	case raw.mask&unix.IN_MODIFY != 0:
		w.emit(Written, path, isDir)
	case raw.mask&unix.IN_DELETE != 0:
		w.emit(Removed, path, isDir)
	case raw.mask&unix.IN_MOVED_FROM != 0:
		w.emit(Renamed, path, isDir)
		if isDir {
			w.drop(path)
		}
	case raw.mask&unix.IN_ATTRIB != 0:
		w.emit(AttributesChanged, path, isDir)
	}
	return nil
}

// swallowSwap hides the exchange by which a draft replaces a file. The draft moves
// to the file's name, the file moves to the draft's, and then comes a write.
func (w *Watcher) swallowSwap(raw rawEvent, path string) bool {
	switch {
	case raw.mask&unix.IN_MOVED_FROM != 0 && strings.HasPrefix(raw.name, swapPrefix):
		w.swaps[raw.cookie] = true
		return true
	case raw.mask&unix.IN_MOVED_TO != 0 && w.swaps[raw.cookie]:
		delete(w.swaps, raw.cookie)
		w.displaced[path] = true
		return true
	case w.displaced[path]:
		// Where a plain rename had to do, the write comes next.
		delete(w.displaced, path)
		return raw.mask&unix.IN_MOVED_FROM != 0
	}
	return false
}

func (w *Watcher) hidden(raw rawEvent, path string) bool {
	if isTemp(raw.name) || (w.options.Keep != nil && !w.options.Keep(path)) {
		return true
	}
	// The kernel calls a file without a name "#" and its inode number.
	number, nameless := strings.CutPrefix(raw.name, "#")
	if _, err := strconv.ParseUint(number, 10, 64); !nameless || err != nil || raw.mask&(unix.IN_MODIFY|unix.IN_ATTRIB) == 0 {
		return false
	}
	_, err := Stat(path)
	return err != nil
}
