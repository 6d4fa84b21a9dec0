package files

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
)

// maxArchiveEntries bounds the entries of an archive that comes in.
const maxArchiveEntries = 2_000_000

// PackOptions adjust Pack. The zero value works.
type PackOptions struct {
	// Keep is as in [WalkOptions].
	Keep func(path string) bool
	// MaxBytes, if positive, refuses more content than that, in all.
	MaxBytes int64
	// MaxFiles, if positive, refuses more regular files than that.
	MaxFiles int
}

// Pack writes what is below the directory root as a tar stream of directories,
// regular files and symbolic links, named relative to root. It writes nothing if
// root cannot be read.
func Pack(ctx context.Context, w io.Writer, root string, options PackOptions) error {
	buffered := bufio.NewWriterSize(w, 2*smallBufferSize)
	archive := tar.NewWriter(buffered)
	var total int64
	var count int
	err := Walk(ctx, root, WalkOptions{Keep: options.Keep, Strict: true}, func(entry Entry) error {
		if entry.Mode.IsRegular() {
			if total += entry.Size; options.MaxBytes > 0 && total > options.MaxBytes {
				return TooLarge(root, options.MaxBytes)
			}
			if count++; options.MaxFiles > 0 && count > options.MaxFiles {
				return contract.ErrInvalidArgument.Errorf("%s has more than the limit of %d files", root, options.MaxFiles).
					Suggest("Exclude some, or raise max_files in the policy.")
			}
		}
		return AddToTar(ctx, archive, strings.TrimPrefix(entry.Path[len(root):], "/"), entry)
	})
	if err == nil {
		err = archive.Close()
	}
	if err != nil {
		return err
	}
	return buffered.Flush()
}

// AddToTar writes entry under name. It leaves out a file that has vanished, and
// anything but a directory, a regular file or a symbolic link.
func AddToTar(ctx context.Context, archive *tar.Writer, name string, entry Entry) error {
	header := &tar.Header{Name: name, Mode: int64(entry.Mode.Perm()), ModTime: entry.Modified, Format: tar.FormatPAX}
	switch entry.Mode.Type() {
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		return archive.WriteHeader(header)
	case fs.ModeSymlink:
		header.Typeflag, header.Linkname = tar.TypeSymlink, entry.Link
		return archive.WriteHeader(header)
	case 0:
	default:
		return nil
	}
	file, opened, err := Open(entry.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	header.Typeflag, header.Size = tar.TypeReg, opened.Size
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	buffer, release := takeBuffer(ctx)
	defer release()
	n, err := io.CopyBuffer(archive, io.LimitReader(file, opened.Size), buffer)
	if err == nil && n < opened.Size {
		return contract.ErrConflict.Errorf("%s shrank while it was being read", entry.Path).Suggest("Try again when nothing writes to it.")
	}
	return err
}

// UnpackOptions adjust Unpack. The zero value works.
type UnpackOptions struct {
	// Owner, Attempt and CreateOnly are as in [WriteOptions].
	Attempt    *Attempt
	Owner      *account.Account
	CreateOnly bool
	// MaxBytes, if positive, refuses more content than that, in all.
	MaxBytes int64
	// Check, if set, may refuse an entry before it is made.
	Check func(Entry) error
}

// Unpack merges a tar stream into the directory root, which it makes. Each file
// arrives whole or not at all. No name and no link leads it to write outside root.
func Unpack(ctx context.Context, r io.Reader, root string, options UnpackOptions) (err error) {
	if err := options.Attempt.Do(func() error {
		_, err := MakeDir(root, options.Owner)
		return err
	}); err != nil {
		return err
	}
	var b builder
	defer func() {
		if finishErr := options.Attempt.Do(b.finish); err == nil {
			err = finishErr
		}
	}()
	archive := tar.NewReader(bufio.NewReaderSize(r, 64<<10))
	var total int64
	for range maxArchiveEntries + 1 {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return malformed(err)
		}
		if header.Typeflag == tar.TypeXGlobalHeader || filepath.Clean(header.Name) == "." {
			continue
		}
		entry, err := entryFromTar(root, header)
		if err == nil && options.Check != nil {
			err = options.Check(entry)
		}
		if err != nil {
			return err
		}
		if options.MaxBytes > 0 && entry.Size > options.MaxBytes-total {
			return TooLarge("the archive", options.MaxBytes)
		}
		total += entry.Size
		if err := b.add(ctx, entry, archive, WriteOptions{Owner: options.Owner, Attempt: options.Attempt, CreateOnly: options.CreateOnly}); err != nil {
			return malformed(err)
		}
	}
	return contract.ErrPayloadTooLarge.Errorf("the archive has more than %d entries", maxArchiveEntries).Suggest("Send the tree in parts.")
}

func malformed(err error) error {
	if is(err, tar.ErrHeader, tar.ErrFieldTooLong, io.ErrUnexpectedEOF) {
		return contract.ErrInvalidArgument.Errorf("the tar stream is cut short or malformed: %w", err).
			Suggest("Send a whole, uncompressed tar stream.")
	}
	return err
}

func entryFromTar(root string, header *tar.Header) (Entry, error) {
	if !filepath.IsLocal(header.Name) {
		return Entry{}, contract.ErrInvalidPath.Errorf("the archive's entry %q leads outside %s", header.Name, root).
			Suggest("Name entries relative to the destination.")
	}
	entry := Entry{Path: filepath.Join(root, header.Name), Mode: fs.FileMode(header.Mode).Perm(), Modified: header.ModTime}
	switch header.Typeflag {
	case tar.TypeReg:
		entry.Size = header.Size
	case tar.TypeDir:
		entry.Mode |= fs.ModeDir
	case tar.TypeSymlink:
		entry.Mode, entry.Link = entry.Mode|fs.ModeSymlink, header.Linkname
	default:
		return Entry{}, contract.ErrInvalidArgument.Errorf("the archive's entry %q is not a directory, a file or a symbolic link", header.Name).
			Suggest("Leave special files out, and store hard links as files (tar --hard-dereference).")
	}
	return entry, nil
}
