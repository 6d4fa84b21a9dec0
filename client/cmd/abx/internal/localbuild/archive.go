package localbuild

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

// What a stage, or an archive that ADD unpacks, may hold. They are the limits of any local image.
const (
	maxBytes   = 256 << 30
	maxEntries = 5_000_000
	maxPathLen = 4096
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	attrPrefix     = "SCHILY.xattr."
	blockSize      = 512
	bufferSize     = 256 << 10
)

var errTooLarge error = contract.ErrInvalidArgument.Errorf("an image may have %d GiB in %d files, with paths of %d bytes", maxBytes>>30, maxEntries, maxPathLen)

// opener opens an uncompressed tar archive, as often as its files are read.
type opener func() (io.ReadSeekCloser, error)

func fileOpener(name string) opener {
	return func() (io.ReadSeekCloser, error) { return os.Open(name) }
}

// meter counts what is read, and ends the reading with its context.
type meter struct {
	ctx  context.Context
	from io.Reader
	read int64
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.from.Read(p)
	m.read += int64(n)
	return n, err
}

type readCloser struct {
	io.Reader
	io.Closer
}

// addArchive lays an archive over the tree. Only in a layer do whiteouts remove files.
func (t *tree) addArchive(ctx context.Context, open opener, isLayer bool) error {
	file, err := open()
	if err != nil {
		return err
	}
	defer file.Close()
	position := &meter{ctx: ctx, from: bufio.NewReaderSize(file, bufferSize)}
	archive := tar.NewReader(position)
	u := unpacker{tree: t, isLayer: isLayer, written: map[string]bool{}}
	for {
		start := (position.read + blockSize - 1) / blockSize * blockSize
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		if err := t.count(header); err != nil {
			return err
		}
		if err := u.add(header, func() (io.ReadCloser, error) { return openEntry(open, start) }); err != nil {
			return err
		}
		// Only reading tells where a sparse file ends, and so where the next entry starts.
		if _, err := io.Copy(io.Discard, archive); err != nil {
			return err
		}
	}
}

func (t *tree) count(header *tar.Header) error {
	if t.entries++; t.entries > maxEntries || header.Size > maxBytes-t.bytes || max(len(header.Name), len(header.Linkname)) > maxPathLen {
		return errTooLarge
	}
	t.bytes += header.Size
	return nil
}

// openEntry returns the content of the entry whose header is at an offset.
func openEntry(open opener, offset int64) (io.ReadCloser, error) {
	file, err := open()
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	archive := tar.NewReader(file)
	if _, err := archive.Next(); err != nil && !errors.Is(err, tar.ErrInsecurePath) {
		return nil, errors.Join(err, file.Close())
	}
	return readCloser{archive, file}, nil
}

// unpacker adds the entries of one archive to a tree.
type unpacker struct {
	*tree
	isLayer bool
	// written has the paths of this archive, which its own whiteouts do not affect.
	written map[string]bool
}

func (u unpacker) add(header *tar.Header, open func() (io.ReadCloser, error)) error {
	dirName, name := path.Split(path.Clean("/" + header.Name))
	if name == "" || header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	dirPath, dir, err := u.makeDirs(dirName)
	if err != nil {
		return err
	}
	if hidden, isWhiteout := strings.CutPrefix(name, whiteoutPrefix); isWhiteout && u.isLayer {
		if name == opaqueMarker {
			u.hideEntries(dirPath, dir)
		} else {
			u.hide(dirPath, dir, hidden)
		}
		return nil
	}
	u.written[path.Join(dirPath, name)] = true

	added := &node{header: essentials(header)}
	switch added.header.Typeflag {
	case tar.TypeDir:
		added.children = map[string]*node{}
		if existing := dir.children[name]; existing.isDir() {
			added.children = existing.children
		}
	case tar.TypeReg:
		added.open = open
	case tar.TypeLink:
		targetDir, targetName := path.Split(path.Clean("/" + header.Linkname))
		_, parent, _ := u.resolve(targetDir) // one that cannot be reached is reported as missing
		if !parent.isDir() || parent.children[targetName] == nil || parent.children[targetName].isDir() {
			return mistake("%s is a hard link to %s, which is no file of its archive", header.Name, header.Linkname)
		}
		added = parent.children[targetName]
	}
	dir.children[name] = added
	return nil
}

// essentials leaves out what an image does not keep, and what ties a header to one tar format.
func essentials(h *tar.Header) tar.Header {
	kept := tar.Header{
		Typeflag: h.Typeflag, Linkname: h.Linkname, Mode: h.Mode & 0o7777, Uid: h.Uid, Gid: h.Gid,
		ModTime: h.ModTime.Truncate(time.Second), Devmajor: h.Devmajor, Devminor: h.Devminor,
	}
	if h.Typeflag == tar.TypeReg || h.Typeflag == tar.TypeGNUSparse || h.Typeflag == tar.TypeCont {
		kept.Typeflag, kept.Size = tar.TypeReg, h.Size
	}
	for key, value := range h.PAXRecords {
		if strings.HasPrefix(key, attrPrefix) {
			put(&kept.PAXRecords, key, value)
		}
	}
	return kept
}

func (u unpacker) makeDirs(name string) (string, *node, error) {
	resolved, found, err := u.resolve(name)
	if err != nil {
		return "", nil, err
	}
	if found != nil && !found.isDir() {
		return "", nil, mistake("%s: %w", name, errNotDir)
	}
	if len(resolved) > maxPathLen {
		return "", nil, errTooLarge
	}
	for dir := resolved; dir != "/" && !u.written[dir]; dir = path.Dir(dir) {
		u.written[dir] = true
	}
	if found != nil {
		return resolved, found, nil
	}
	found = u.root
	for part := range strings.SplitSeq(resolved[1:], "/") {
		if found.children[part] == nil {
			found.children[part] = newDir()
			u.entries++
		}
		found = found.children[part]
	}
	return resolved, found, nil
}

// hide removes what earlier layers have put at an entry of a directory.
func (u unpacker) hide(dirPath string, dir *node, name string) {
	if child := dir.children[name]; !u.written[path.Join(dirPath, name)] {
		delete(dir.children, name)
	} else if child.isDir() {
		u.hideEntries(path.Join(dirPath, name), child)
	}
}

func (u unpacker) hideEntries(dirPath string, dir *node) {
	for name := range dir.children {
		u.hide(dirPath, dir, name)
	}
}
