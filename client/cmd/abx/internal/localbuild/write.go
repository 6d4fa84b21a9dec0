package localbuild

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"path"
	"strings"
	"time"
)

type owner struct{ uid, gid int }

// archiveWriter writes the files of trees as a tar archive.
type archiveWriter struct {
	ctx context.Context
	tar *tar.Writer
	// fingerprint, unless nil, covers all that is written but the times, so that a fresh
	// checkout of the same files finds its steps in the cache.
	fingerprint hash.Hash
	// firstNames has the name under which each file was written, for its hard links.
	firstNames map[*node]string
}

func newArchiveWriter(ctx context.Context, to io.Writer) *archiveWriter {
	return &archiveWriter{ctx: ctx, tar: tar.NewWriter(to), firstNames: map[*node]string{}}
}

// write adds one entry, with the content of file. name is absolute.
func (w *archiveWriter) write(name string, header tar.Header, file *node) error {
	header.Name = path.Join(".", name)
	if file.isDir() {
		header.Name += "/"
	} else if first, isLink := w.firstNames[file]; isLink {
		header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
	} else {
		w.firstNames[file] = header.Name
	}
	if err := w.tar.WriteHeader(&header); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	var to io.Writer = w.tar
	if w.fingerprint != nil {
		header.ModTime = time.Time{}
		fmt.Fprintf(w.fingerprint, "%#v\n", header)
		to = io.MultiWriter(to, w.fingerprint)
	}
	if header.Size == 0 {
		return w.ctx.Err()
	}
	content, err := file.open()
	if err != nil {
		return err
	}
	defer content.Close()
	if _, err := io.CopyN(to, &meter{ctx: w.ctx, from: content}, header.Size); err != nil {
		return fmt.Errorf("copy %s: %w", name, err)
	}
	return nil
}

// writeTree writes a file, and all that is under it, as a whole archive in which it is named ".".
func (w *archiveWriter) writeTree(top *node) error {
	var walk func(name string, n *node) error
	walk = func(name string, n *node) error {
		if err := w.write(name, n.header, n); err != nil {
			return err
		}
		names, err := n.names()
		if err != nil {
			return err
		}
		for _, child := range names {
			if err := walk(path.Join(name, child), n.children[child]); err != nil {
				return err
			}
		}
		return nil
	}
	if err := walk("/", top); err != nil {
		return err
	}
	return w.tar.Close()
}

// layerWriter adds files to a stage. It keeps the stage's tree in step with the archive, so that
// each entry is placed by the links and directories that are there by then.
type layerWriter struct {
	*archiveWriter
	files *tree
	// owner and chmod, unless nil, apply to what is copied. Directories that are made get the owner too.
	owner *owner
	chmod func(header tar.Header) int64
	// written has the paths that are in the archive already.
	written map[string]bool
}

// writeLayer returns the layer that fill writes, or an earlier one that differs only in its times.
func (j *job) writeLayer(ctx context.Context, s *stage, fill func(*layerWriter) error) (*layer, error) {
	files, err := j.filesOf(ctx, s)
	if err != nil {
		return nil, err
	}
	d, err := j.store.newDraft()
	if err != nil {
		return nil, err
	}
	defer d.discard()
	w := &layerWriter{archiveWriter: newArchiveWriter(ctx, d), files: files, written: map[string]bool{}}
	w.fingerprint = sha256.New()
	if err := fill(w); err != nil {
		return nil, err
	}
	if err := w.tar.Close(); err != nil {
		return nil, err
	}
	key := keyOf("files", s.layers(), w.fingerprint.Sum(nil))
	if cached := j.cached(key); cached != nil {
		return cached, nil
	}
	return j.store.keepLayer(key, d)
}

// cached returns the layer that a step has made before, or nil.
func (j *job) cached(key string) *layer {
	if j.noCache {
		return nil
	}
	found := j.store.findLayer(key)
	if found != nil {
		j.say("  cached")
	}
	return found
}

// makeDirs returns a directory's path without links, and makes what is missing of it. The parts
// that exist are written too: unpacked without them, the layer would reset their owners and modes.
func (w *layerWriter) makeDirs(name string) (string, error) {
	resolved, _, err := w.files.resolve(name)
	if err != nil || resolved == "/" {
		return resolved, err
	}
	at, dir := "/", w.files.root
	for part := range strings.SplitSeq(resolved[1:], "/") {
		at = path.Join(at, part)
		if dir.children[part] == nil {
			made := newDir()
			made.header.ModTime = now()
			if w.owner != nil {
				made.header.Uid, made.header.Gid = w.owner.uid, w.owner.gid
			}
			dir.children[part] = made
			delete(w.written, at)
		}
		if dir = dir.children[part]; !dir.isDir() {
			return "", mistake("%s is not a directory", at)
		}
		if !w.written[at] {
			if err := w.add(at, dir.header, dir); err != nil {
				return "", err
			}
		}
	}
	return resolved, nil
}

func (w *layerWriter) add(name string, header tar.Header, file *node) error {
	if strings.HasPrefix(path.Base(name), whiteoutPrefix) {
		return mistake("%s: in an image, a name that begins with %s marks a deleted file", name, whiteoutPrefix)
	}
	w.written[name] = true
	return w.write(name, header, file)
}

// copyEntries merges the entries of source into a directory.
func (w *layerWriter) copyEntries(source *node, dirName string) error {
	dirName, err := w.makeDirs(dirName)
	if err != nil {
		return err
	}
	names, err := source.names()
	if err != nil {
		return err
	}
	_, dir, err := w.files.resolve(dirName)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := w.copyEntry(source.children[name], dir, path.Join(dirName, name)); err != nil {
			return err
		}
	}
	return nil
}

// copyTo puts a file or a directory at a path that has no links.
func (w *layerWriter) copyTo(source *node, name string) error {
	dirName, err := w.makeDirs(path.Dir(name))
	if err != nil {
		return err
	}
	_, dir, err := w.files.resolve(dirName)
	if err != nil {
		return err
	}
	return w.copyEntry(source, dir, name)
}

// copyEntry puts source at name, which is an entry of dir.
func (w *layerWriter) copyEntry(source, dir *node, name string) error {
	existing := dir.children[path.Base(name)]
	if existing.isDir() && !source.isDir() {
		return mistake("a file cannot replace the directory %s", name)
	}
	if source.isDir() && existing != nil {
		// A link to a directory, as /bin often is, stays a link.
		_, target, _ := w.files.resolve(name) // any other link is replaced
		if target.isDir() && (target != existing || source.implied) {
			return w.copyEntries(source, name)
		}
	}
	placed := &node{header: source.header}
	if w.owner != nil {
		placed.header.Uid, placed.header.Gid = w.owner.uid, w.owner.gid
	}
	if w.chmod != nil && source.header.Typeflag != tar.TypeSymlink {
		placed.header.Mode = w.chmod(source.header)
	}
	if existing.isDir() {
		placed.children = existing.children
	} else if source.isDir() {
		placed.children = map[string]*node{}
	}
	// If this layer has written a file here already, no later hard link must point to it.
	if w.written[name] && !existing.isDir() {
		clear(w.firstNames)
	}
	dir.children[path.Base(name)] = placed
	if err := w.add(name, placed.header, source); err != nil || !source.isDir() {
		return err
	}
	return w.copyEntries(source, name)
}
