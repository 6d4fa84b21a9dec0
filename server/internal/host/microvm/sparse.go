package microvm

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	pageBytes = 4096
	// chunkBytes is how much is copied between two looks at the context.
	chunkBytes = 4 << 20
)

// copySparse makes a new file with the content and the holes of another. Where the file system
// can, the two share their blocks.
func copySparse(ctx context.Context, path string, from *os.File) (_ *os.File, err error) {
	to, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			to.Close()
		}
	}()
	info, err := from.Stat()
	if err != nil {
		return nil, err
	}
	if err := to.Truncate(info.Size()); err != nil {
		return nil, err
	}
	for at := int64(0); ; {
		// QEMU has this same open file, but names its own offset in every read.
		start, err := from.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return to, nil
		}
		end, endErr := from.Seek(start, unix.SEEK_HOLE)
		if err := errors.Join(err, endErr, ctx.Err()); err != nil {
			return nil, err
		}
		at = start
		n, err := unix.CopyFileRange(int(from.Fd()), &at, int(to.Fd()), &start, int(min(end-start, chunkBytes)), 0)
		if err != nil {
			return nil, os.NewSyscallError("copy_file_range", err)
		}
		if n == 0 {
			return nil, io.ErrUnexpectedEOF
		}
	}
}

var zeroPage [pageBytes]byte

// writePages writes whole pages, and leaves a hole for each that has only zeros.
func writePages(to *os.File, pages []byte, offset int64) error {
	isZero := func(at int) bool { return bytes.Equal(pages[at:at+pageBytes], zeroPage[:]) }
	for start := 0; start < len(pages); {
		end, zeros := start+pageBytes, isZero(start)
		for end < len(pages) && isZero(end) == zeros {
			end += pageBytes
		}
		at := offset + int64(start)
		if !zeros || unix.Fallocate(int(to.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at, int64(end-start)) != nil {
			if _, err := to.WriteAt(pages[start:end], at); err != nil {
				return err
			}
		}
		start = end
	}
	return nil
}

// allocated returns the bytes that a file takes on the disk, or 0 if it is not there.
func allocated(path string) int64 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat)
	return stat.Blocks * 512
}
