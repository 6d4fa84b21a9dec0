package overlaydiff

import (
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// open returns a file's content or a link's target. It returns nil if that was not kept, or if the
// entry has just become something else.
func (f *file) open() (io.ReadCloser, error) {
	switch {
	case !f.onDisk && f.Content == nil:
		return nil, nil
	case !f.onDisk:
		return io.NopCloser(bytes.NewReader(f.Content)), nil
	case f.kind() == unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(f.dir, string(f.Name), target)
		if isGone(err) || errors.Is(err, unix.EINVAL) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		return io.NopCloser(bytes.NewReader(target[:n])), nil
	}
	fd, err := unix.Openat(f.dir, string(f.Name), unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if isGone(err) || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.EWOULDBLOCK) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), string(f.Name)), nil
}

// sameContent goes by the bytes, since a touch copies a file into the upper layer too, and a time can be set back.
func sameContent(before, after *file) (bool, error) {
	switch {
	case before.kind() != after.kind():
		return false, nil
	case !before.hasContent():
		return true, nil
	case before.Size != after.Size:
		return false, nil
	case !before.onDisk && before.Content == nil:
		return before.Stamp == after.Stamp, nil
	}
	var readers [2]io.Reader
	for i, f := range []*file{before, after} {
		content, err := f.open()
		if content == nil {
			return false, err
		}
		defer content.Close()
		readers[i] = content
	}
	size := min(before.Size+1, 64<<10)
	for buffers := [2][]byte{make([]byte, size), make([]byte, size)}; ; {
		for i, reader := range readers {
			n, err := io.ReadFull(reader, buffers[i])
			if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
				return false, err
			}
			buffers[i] = buffers[i][:n]
		}
		if same := bytes.Equal(buffers[0], buffers[1]); !same || int64(len(buffers[0])) < size {
			return same, nil
		}
	}
}
