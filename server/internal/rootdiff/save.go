package rootdiff

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Save writes what differs from the baseline, which it uses up. The programs run on meanwhile,
// and a file that shrinks while it is read is an error.
func Save(to io.Writer, root string, baseline Baseline) error {
	buffered := bufio.NewWriterSize(to, 64<<10)
	packed, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // the level is a valid one
	s := &saver{archive: tar.NewWriter(packed), root: root, linked: map[[2]uint64]string{}}
	// readDirs are those whose missing entries are known to be gone.
	readDirs, lastChanged := map[string]bool{".": true}, ""
	err := walk(root, func(name string, info fs.FileInfo, unreadable error) error {
		if unreadable != nil {
			if delete(readDirs, name); name == lastChanged {
				return unreadable
			}
			return nil
		}
		before, known := baseline[name]
		if delete(baseline, name); info.IsDir() {
			readDirs[name] = true
		}
		if known && before == ctime(info) {
			return nil
		}
		lastChanged = name
		if err := s.add(name, info); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		baseline[name] = before // it has just been removed
		return nil
	})
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(baseline)) {
		if !readDirs[filepath.Dir(name)] {
			continue
		}
		if err := s.archive.WriteHeader(&tar.Header{Name: name, PAXRecords: map[string]string{removedRecord: "1"}}); err != nil {
			return err
		}
	}
	return errors.Join(s.archive.Close(), packed.Close(), buffered.Flush())
}

type saver struct {
	archive *tar.Writer
	root    string
	// linked has the first name of each file that has several, by device and inode.
	linked map[[2]uint64]string
}

func (s *saver) add(name string, info fs.FileInfo) (err error) {
	path, stat := filepath.Join(s.root, name), statOf(info)
	header := &tar.Header{
		Name: name, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: info.ModTime(),
		Format: tar.FormatPAX, PAXRecords: userAttributes(path),
	}
	switch info.Mode().Type() {
	case 0:
		return s.addFile(header, path)
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeNamedPipe:
		header.Typeflag = tar.TypeFifo
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
	default:
		return nil // a socket means nothing without its process, and a container cannot make a device
	}
	return s.archive.WriteHeader(header)
}

func (s *saver) addFile(header *tar.Header, path string) error {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if stat := statOf(info); stat.Nlink > 1 {
		inode := [2]uint64{stat.Dev, stat.Ino}
		if header.Linkname = s.linked[inode]; header.Linkname != "" {
			header.Typeflag = tar.TypeLink
			return s.archive.WriteHeader(header)
		}
		s.linked[inode] = header.Name
	}
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := s.archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(s.archive, file, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was being saved", path)
	}
	return err
}

// userAttributes returns the extended attributes that a container is allowed to set again.
func userAttributes(path string) map[string]string {
	size, _ := unix.Llistxattr(path, nil) // a file system without them has none
	if size <= 0 {
		return nil
	}
	names, value, records := make([]byte, size), make([]byte, 64<<10), map[string]string{}
	size, _ = unix.Llistxattr(path, names)
	for name := range strings.SplitSeq(string(names[:max(size, 0)]), "\x00") {
		if size, err := unix.Lgetxattr(path, name, value); err == nil && strings.HasPrefix(name, "user.") {
			records[xattrRecord+name] = string(value[:size])
		}
	}
	return records
}
