package localbuild

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// unpack returns the files of a tar archive, which work until discard is called. As under Docker,
// the content tells an archive and not the name. For any other file the tree is nil.
func (j *job) unpack(ctx context.Context, file *node) (_ *tree, discard func(), err error) {
	content, err := file.open()
	if err != nil {
		return nil, nil, err
	}
	defer content.Close()
	plain, err := decompress(bufio.NewReader(content))
	if err != nil {
		return nil, nil, nil //nolint:nilerr // It only began like a compressed file.
	}
	defer plain.Close()
	var start bytes.Buffer
	if _, err := tar.NewReader(io.TeeReader(plain, &start)).Next(); err != nil && !errors.Is(err, tar.ErrInsecurePath) {
		return nil, nil, nil //nolint:nilerr // It is no archive.
	}

	d, err := j.store.newDraft()
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if err != nil {
			d.discard()
		}
	}()
	if _, err := io.Copy(d, &meter{ctx: ctx, from: io.MultiReader(&start, plain)}); err != nil {
		return nil, nil, err
	}
	if err := d.buffer.Flush(); err != nil {
		return nil, nil, err
	}
	files := newTree()
	return files, d.discard, files.addArchive(ctx, fileOpener(d.file.Name()), false)
}

func decompress(content *bufio.Reader) (io.ReadCloser, error) {
	magic, _ := content.Peek(6) // a shorter file matches nothing
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(content)
	case bytes.HasPrefix(magic, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(content)), nil
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")):
		plain, err := xz.NewReader(content)
		return io.NopCloser(plain), err
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		plain, err := zstd.NewReader(content)
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	}
	return io.NopCloser(content), nil
}
