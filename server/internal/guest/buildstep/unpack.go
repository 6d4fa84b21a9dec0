package buildstep

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// attrPrefix begins the PAX records that hold extended attributes.
const attrPrefix = "SCHILY.xattr."

// unpack extracts one archive at root. Each directory comes before its entries.
func unpack(in io.Reader, root string) error {
	archive := tar.NewReader(in)
	var dirs []*tar.Header
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		header.Name = path.Join(root, header.Name)
		if belongsToSandbox(header.Name) {
			continue
		}
		if err := create(header, archive, root); err != nil {
			return fmt.Errorf("unpack %s: %w", header.Name, err)
		}
		if header.Typeflag == tar.TypeDir {
			dirs = append(dirs, header)
		}
	}
	// Making an entry has changed the time of its directory.
	for _, dir := range dirs {
		_ = setTime(dir) // a later entry may have replaced it
	}
	return nil
}

func create(header *tar.Header, content io.Reader, root string) error {
	name := header.Name
	existing, err := os.Lstat(name)
	keep := err == nil && existing.IsDir() && header.Typeflag == tar.TypeDir
	if err == nil && !keep {
		if err := os.RemoveAll(name); err != nil {
			return err
		}
	}
	switch header.Typeflag {
	case tar.TypeDir:
		err = os.MkdirAll(name, 0o700)
	case tar.TypeReg:
		err = writeFile(name, content)
	case tar.TypeSymlink:
		err = os.Symlink(header.Linkname, name)
	case tar.TypeFifo:
		err = unix.Mkfifo(name, 0o600)
	case tar.TypeLink:
		return os.Link(path.Join(root, header.Linkname), name)
	default: // a sandbox cannot make devices
		return nil
	}
	if err != nil {
		return err
	}
	return setMetadata(header)
}

func writeFile(name string, content io.Reader) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

func setMetadata(header *tar.Header) error {
	// The owner comes first, since changing it clears set-id bits and capabilities. EINVAL
	// means an id that the sandbox lacks: the file is then root's, for this step only.
	if err := unix.Lchown(header.Name, header.Uid, header.Gid); err != nil && !errors.Is(err, unix.EINVAL) {
		return err
	}
	if header.Typeflag != tar.TypeSymlink {
		if err := unix.Chmod(header.Name, uint32(header.Mode)&0o7777); err != nil {
			return err
		}
	}
	for key, value := range header.PAXRecords {
		if attr, ok := strings.CutPrefix(key, attrPrefix); ok && isPortable(attr) {
			_ = unix.Lsetxattr(header.Name, attr, []byte(value), 0) // the image keeps one that this file system cannot
		}
	}
	return setTime(header)
}

// isPortable reports whether an extended attribute means the same on another machine.
func isPortable(attr string) bool {
	return attr == "security.capability" || strings.HasPrefix(attr, "user.") && !strings.HasPrefix(attr, "user.overlay.")
}

func setTime(header *tar.Header) error {
	when, err := unix.TimeToTimespec(header.ModTime)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, header.Name, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW)
}
