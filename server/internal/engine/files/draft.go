package files

import (
	"context"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/memory"
)

const (
	bufferSize      = 256 << 10
	smallBufferSize = 32 << 10
)

var (
	buffers      = sync.Pool{New: func() any { return new([bufferSize]byte) }}
	smallBuffers = sync.Pool{New: func() any { return new([smallBufferSize]byte) }}
)

// takeBuffer returns a large buffer, which is quicker, unless the server is short of memory.
func takeBuffer(ctx context.Context) (buffer []byte, release func()) {
	lease := memory.From(ctx)
	if !lease.TryGrow(bufferSize) {
		small := smallBuffers.Get().(*[smallBufferSize]byte)
		return small[:], func() { smallBuffers.Put(small) }
	}
	large := buffers.Get().(*[bufferSize]byte)
	return large[:], func() {
		buffers.Put(large)
		lease.Shrink(bufferSize)
	}
}

func tempName(prefix string) string { return prefix + strconv.FormatUint(rand.Uint64(), 36) }

// draft is a file that is being received and is not yet in its place.
type draft struct {
	fd   int
	size int64
	// The draft has no name, so that a crash leaves nothing, unless the file
	// system cannot do that or it is about to be swapped in.
	dir  int
	name string
}

// newDraft makes a draft in dir, which must stay open as long as the draft.
func newDraft(dir int, mode uint32) (*draft, error) {
	d := &draft{dir: dir}
	var err error
	if d.fd, err = openAt(dir, ".", unix.O_TMPFILE|unix.O_RDWR, mode); is(err, unix.EOPNOTSUPP, unix.EISDIR, unix.EINVAL) {
		d.name = tempName(swapPrefix)
		d.fd, err = openAt(dir, d.name, unix.O_CREAT|unix.O_EXCL|unix.O_RDWR, mode)
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (d *draft) discard() {
	unix.Close(d.fd)
	d.unname()
}

func (d *draft) unname() {
	if d.name != "" {
		_ = unix.Unlinkat(d.dir, d.name, 0)
		d.name = ""
	}
}

// Write implements [io.Writer].
func (d *draft) Write(data []byte) (written int, err error) {
	for written < len(data) {
		n, err := retry(func() (int, error) { return unix.Write(d.fd, data[written:]) })
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// receive copies content to w, in writes of at least batch bytes if memory allows.
// A positive limit is the most bytes that may come.
func receive(ctx context.Context, w io.Writer, content io.Reader, batch int, path string, limit int64) (size int64, err error) {
	buffer, release := takeBuffer(ctx)
	defer release()
	batch = min(batch, len(buffer))
	for {
		var n int
		var readErr error
		for n < batch && readErr == nil {
			var more int
			more, readErr = content.Read(buffer[n:])
			n += more
		}
		if size += int64(n); limit > 0 && size > limit {
			return size, TooLarge(path, limit)
		}
		if _, err := w.Write(buffer[:n]); err != nil {
			return size, err
		}
		if readErr == io.EOF {
			return size, nil
		}
		if readErr != nil {
			return size, sourceError{readErr}
		}
	}
}

// sourceError keeps a failure of the content's source from being blamed on the file.
type sourceError struct{ err error }

func (e sourceError) Error() string { return e.err.Error() }

// TooLarge is the refusal of a file above limit bytes.
func TooLarge(path string, limit int64) error {
	err := contract.ErrPayloadTooLarge.Errorf("%s is larger than the limit of %d bytes", path, limit)
	err.Limit = limit
	return err
}

// CheckSize returns [TooLarge] for a file of this size if it is above the limit. A limit of 0 is none.
func CheckSize(path string, size, limit int64) error {
	if limit > 0 && size > limit {
		return TooLarge(path, limit)
	}
	return nil
}

// link gives the draft a name that must be free.
func (d *draft) link(dir int, name string) error {
	if d.name == "" {
		return unix.Linkat(unix.AT_FDCWD, byDescriptor(d.fd), dir, name, unix.AT_SYMLINK_FOLLOW)
	}
	err := unix.Linkat(d.dir, d.name, dir, name, 0)
	if is(err, unix.EPERM, unix.EOPNOTSUPP) { // The file system has no hard links either.
		return unix.Renameat(d.dir, d.name, dir, name)
	}
	return err
}

// swapName returns a name in dir that is the caller's until release. While the directory's
// lock is free it follows from the target's, so that the next write finds what a crash left.
func swapName(dir int, target string) (name string, release func()) {
	lock, err := openAt(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return tempName(swapPrefix), func() {}
	}
	if name = usualSwapName(target); unix.Flock(lock, unix.LOCK_EX|unix.LOCK_NB) != nil {
		name = tempName(swapPrefix)
	}
	return name, func() {
		_ = unix.Flock(lock, unix.LOCK_UN) // A child that is starting has a copy of the descriptor.
		unix.Close(lock)
	}
}

func usualSwapName(target string) string {
	return swapPrefix + strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(target))), 36)
}

// replace puts the draft in the place of what has this name, in one step.
func (d *draft) replace(dir int, name string) error {
	if d.name == "" {
		temp, release := swapName(dir, name)
		defer release()
		defer d.unname()
		err := d.link(dir, temp)
		if is(err, unix.EEXIST) { // A server was killed in the middle of this.
			if unix.Unlinkat(dir, temp, 0) != nil {
				temp = tempName(swapPrefix)
			}
			err = d.link(dir, temp)
		}
		if err != nil {
			return err
		}
		d.dir, d.name = dir, temp
	}
	// A rename over a file makes ext4 flush the new one first. An exchange does not.
	if unix.Renameat2(d.dir, d.name, dir, name, unix.RENAME_EXCHANGE) != nil {
		return unix.Renameat(d.dir, d.name, dir, name)
	}
	err := unix.Unlinkat(d.dir, d.name, 0)
	if err != nil { // A directory has taken the name meanwhile, and gets it back.
		_ = unix.Renameat2(d.dir, d.name, dir, name, unix.RENAME_EXCHANGE)
		return err
	}
	d.name = ""
	return nil
}

// copyInto overwrites the file to with the draft.
func (d *draft) copyInto(to *os.File) error {
	// With the space reserved, a full disk fails before the old content is touched.
	if err := unix.Fallocate(int(to.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, d.size); is(err, unix.ENOSPC, unix.EDQUOT) {
		return err
	}
	fd, err := unix.FcntlInt(uintptr(d.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	from := os.NewFile(uintptr(fd), "draft")
	defer from.Close()
	if _, err := from.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if _, err := io.Copy(to, from); err != nil {
		return err
	}
	return to.Truncate(d.size)
}
