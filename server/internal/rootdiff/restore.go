package rootdiff

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Restore applies what [Save] wrote. The archive comes from a sandbox, so it may reach nothing that
// is mounted, by name or through a link. Nothing else may change the files meanwhile.
func Restore(from io.Reader, root string) error {
	mounts, err := mountPoints()
	if err != nil {
		return err
	}
	packed, err := gzip.NewReader(from)
	if err != nil {
		return err
	}
	packed.Multistream(false)
	r := &restorer{archive: tar.NewReader(packed), root: root, mounts: mounts}
	for {
		header, err := r.archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if err := r.apply(header); err != nil {
			return fmt.Errorf("restore %q: %w", header.Name, err)
		}
	}
	// Last, since a directory's mode may forbid filling it, and filling it changes its time.
	for _, header := range slices.Backward(r.dirs) {
		path, err := r.locate(header.Name)
		if err == nil {
			err = setAttributes(path, header)
		}
		// An ordinary user changes directories such as /tmp without owning them.
		if err != nil && (os.Geteuid() == 0 || !errors.Is(err, fs.ErrPermission)) {
			return fmt.Errorf("restore %q: %w", header.Name, err)
		}
	}
	_, err = io.Copy(io.Discard, packed) // the checksum shows that the archive is whole
	return err
}

type restorer struct {
	archive *tar.Reader
	root    string
	mounts  map[string]bool
	dirs    []*tar.Header
}

// locate returns the path of a name whose parents are all real directories of the root's own mount.
func (r *restorer) locate(name string) (string, error) {
	path := filepath.Join(r.root, name)
	if !filepath.IsLocal(name) || path == r.root {
		return "", errors.New("it is not below the root")
	}
	for above := path; above != r.root; above = filepath.Dir(above) {
		if r.mounts[above] {
			return "", errors.New(above + " is mounted")
		}
		if info, err := os.Lstat(above); above != path && (err != nil || !info.IsDir()) {
			return "", errors.New(above + " is no directory")
		}
	}
	return path, nil
}

func (r *restorer) apply(header *tar.Header) error {
	path, err := r.locate(header.Name)
	if err != nil {
		return err
	}
	present, _ := os.Lstat(path)
	if header.Typeflag == tar.TypeDir {
		if r.dirs = append(r.dirs, header); present != nil && present.IsDir() {
			return nil
		}
	}
	if present != nil && present.IsDir() {
		for mount := range r.mounts {
			if strings.HasPrefix(mount, path+"/") {
				return errors.New(mount + " is mounted")
			}
		}
	}
	if err = os.RemoveAll(path); errors.Is(err, fs.ErrPermission) && header.Typeflag == tar.TypeReg && header.PAXRecords[removedRecord] == "" {
		err = nil // a user may own a file and not its directory
	}
	if err != nil || header.PAXRecords[removedRecord] != "" {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return os.Mkdir(path, 0o700)
	case tar.TypeLink:
		first, err := r.locate(header.Linkname)
		if err != nil {
			return err
		}
		return os.Link(first, path)
	case tar.TypeSymlink:
		err = os.Symlink(header.Linkname, path)
	case tar.TypeFifo:
		err = unix.Mkfifo(path, 0o600)
	case tar.TypeReg:
		err = r.writeFile(path)
	default:
		err = errors.New("its type is unknown")
	}
	if err != nil {
		return err
	}
	return setAttributes(path, header)
}

func (r *restorer) writeFile(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, r.archive)
	return errors.Join(err, file.Close())
}

func setAttributes(path string, header *tar.Header) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if stat := statOf(info); int(stat.Uid) != header.Uid || int(stat.Gid) != header.Gid {
		if err := os.Lchown(path, header.Uid, header.Gid); err != nil {
			return err
		}
	} else if os.Geteuid() != 0 && header.Uid != os.Geteuid() {
		return nil // another's file, which this user could only write to
	}
	for key, value := range header.PAXRecords {
		if name, found := strings.CutPrefix(key, xattrRecord); found {
			if err := unix.Lsetxattr(path, name, []byte(value), 0); err != nil {
				return err
			}
		}
	}
	if info.Mode().Type() != fs.ModeSymlink {
		if err := unix.Chmod(path, uint32(header.Mode&0o7777)); err != nil {
			return err
		}
	}
	modified := unix.NsecToTimespec(header.ModTime.UnixNano())
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}
