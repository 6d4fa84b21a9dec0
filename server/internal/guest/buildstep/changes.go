package buildstep

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const whiteoutPrefix = ".wh."

// stamp tells whether a file has changed. No program can set a change time.
type stamp struct {
	inode   uint64
	changed unix.Timespec
	isDir   bool
}

// listing has a stamp for each path of a tree.
type listing map[string]stamp

func scan(root string, skip func(name string) bool) (listing, error) {
	found := listing{}
	return found, filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if belongsToSandbox(name) || skip(name) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		if name == "/" || entry.Type() == fs.ModeSocket { // a layer can hold neither
			return nil
		}
		var stat unix.Stat_t
		if err := unix.Lstat(name, &stat); err != nil {
			return &fs.PathError{Op: "lstat", Path: name, Err: err}
		}
		found[name] = stamp{inode: stat.Ino, changed: stat.Ctim, isDir: entry.IsDir()}
		return nil
	})
}

// awaitNewTimestamp returns once the file system's clock has moved on. It ticks coarsely, so a
// file that changed right after it was unpacked could otherwise keep its stamp.
func awaitNewTimestamp() error {
	var first, now unix.Stat_t
	for stat := &first; now.Ctim.Nano() <= first.Ctim.Nano(); stat = &now {
		if err := unix.Chmod("/", 0o755); err != nil {
			return os.NewSyscallError("chmod", err)
		}
		if err := unix.Stat("/", stat); err != nil {
			return os.NewSyscallError("stat", err)
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}

// writeChanges writes the difference between two listings of root as a layer.
func writeChanges(out io.Writer, root string, before, after listing) error {
	changed := map[string]bool{}
	// A layer must have an entry's directories too, or they would lose their owners and modes.
	mark := func(name string) {
		for ; name != "/" && name != path.Dir(root) && !changed[name]; name = path.Dir(name) {
			changed[name] = true
		}
	}
	for name, now := range after {
		if before[name] != now {
			mark(name)
		}
	}
	for name := range before {
		// The whiteout of a directory stands for all that was in it.
		if _, stays := after[name]; !stays && (path.Dir(name) == "/" || after[path.Dir(name)].isDir) {
			mark(name)
		}
	}

	w := layerWriter{Writer: tar.NewWriter(out), firstNames: map[uint64]string{}}
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		inLayer, err := filepath.Rel(root, name)
		if err != nil {
			return err
		}
		if _, exists := after[name]; exists {
			err = w.add(name, inLayer)
		} else {
			err = w.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: path.Join(path.Dir(inLayer), whiteoutPrefix+path.Base(name))})
		}
		if err != nil {
			return fmt.Errorf("save %s: %w", name, err)
		}
	}
	return w.Close()
}

type layerWriter struct {
	*tar.Writer
	// firstNames has the entry of each file that has several names, by inode.
	firstNames map[uint64]string
}

func (w layerWriter) add(name, inLayer string) error {
	if strings.HasPrefix(path.Base(name), whiteoutPrefix) {
		return fmt.Errorf("in an image, a name that begins with %s marks a deleted file", whiteoutPrefix)
	}
	var stat unix.Stat_t
	err := unix.Lstat(name, &stat)
	if err != nil {
		return err
	}
	seconds, _ := stat.Mtim.Unix() // tar would round, and Python's caches hold the time cut short
	header := &tar.Header{
		Name: inLayer, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid),
		ModTime: time.Unix(seconds, 0), PAXRecords: readAttrs(name),
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		header.Typeflag, header.Name = tar.TypeDir, inLayer+"/"
	case unix.S_IFIFO:
		header.Typeflag = tar.TypeFifo
	case unix.S_IFLNK:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(name); err != nil {
			return err
		}
	case unix.S_IFREG:
		first, isLink := w.firstNames[stat.Ino]
		if !isLink {
			if stat.Nlink > 1 {
				w.firstNames[stat.Ino] = inLayer
			}
			header.Typeflag, header.Size = tar.TypeReg, stat.Size
			return w.addFile(header, name)
		}
		header.Typeflag, header.Linkname = tar.TypeLink, first
	default:
		return nil
	}
	return w.WriteHeader(header)
}

func (w layerWriter) addFile(header *tar.Header, name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := w.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(w, file)
	return err
}

// readAttrs returns a file's extended attributes as PAX records, if its file system has any.
func readAttrs(name string) map[string]string {
	size, err := unix.Llistxattr(name, nil)
	if err != nil || size == 0 {
		return nil
	}
	names, value := make([]byte, size), make([]byte, 64<<10)
	if size, err = unix.Llistxattr(name, names); err != nil {
		return nil
	}
	records := map[string]string{}
	for attr := range strings.SplitSeq(string(names[:size]), "\x00") {
		if n, err := unix.Lgetxattr(name, attr, value); err == nil && isPortable(attr) {
			records[attrPrefix+attr] = string(value[:n])
		}
	}
	return records
}
