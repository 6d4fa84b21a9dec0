package service

import (
	"archive/tar"
	"archive/zip"
	"cmp"
	"compress/flate"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

const (
	tarFormat = "tar.gz"
	zipFormat = "zip"
	// memberOverhead is more than the headers of any one member.
	memberOverhead = 16 << 10
)

// archive is a set of admitted paths to be packed.
type archive struct {
	call   *admission.Call
	format string
	roots  []string
}

// FilesArchive streams an archive. Whatever can be refused is refused before its first byte.
func (s *Service) FilesArchive(ctx context.Context, in *abxv1.FilesArchiveRequest, content io.Writer) (*abxv1.FilesArchiveResponse, error) {
	a := archive{call: admission.From(ctx), format: cmp.Or(in.GetFormat(), tarFormat)}
	if a.format != tarFormat && a.format != zipFormat {
		return nil, contract.ErrInvalidArgument.Errorf("format must be %s or %s", tarFormat, zipFormat)
	}
	for _, raw := range in.GetPaths() {
		root, err := a.call.Path(admission.Read, raw)
		if err != nil {
			return nil, err
		}
		a.roots = append(a.roots, root)
	}
	bound, err := a.survey(ctx)
	if err == nil && float64(bound) > a.call.Limit(limits.MaxBytes) {
		// Only packing tells whether compression brings it within the limit.
		_, err = a.pack(ctx, io.Discard)
	}
	if err != nil {
		return nil, err
	}
	size, err := a.pack(ctx, content)
	return &abxv1.FilesArchiveResponse{Format: a.format, Bytes: size}, err
}

// members visits the files and links, by their names in the archive.
func (a *archive) members(ctx context.Context, visit func(name string, entry files.Entry) error) error {
	for _, root := range a.roots {
		member := func(entry files.Entry) error {
			name, _ := filepath.Rel(filepath.Dir(root), entry.Path) // Both are absolute.
			isLink := entry.Mode.Type() == fs.ModeSymlink
			if isLink && a.format == zipFormat {
				// A zip has the target's content, so the target must pass the guard too.
				target, err := a.call.Path(admission.Read, entry.Path)
				if err != nil {
					return nil
				}
				if entry, err = stat(target); err != nil {
					return nil
				}
			}
			if entry.Mode.IsRegular() || isLink && a.format == tarFormat {
				return visit(name, entry)
			}
			return nil
		}
		entry, err := stat(root)
		if err == nil && entry.Mode.IsDir() {
			err = files.Walk(ctx, root, files.WalkOptions{Keep: a.call.Allows, Strict: true}, member)
		} else if err == nil {
			err = member(entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// survey checks the members, and returns a size that the archive cannot pass.
func (a *archive) survey(ctx context.Context) (bound int64, err error) {
	left := a.call.Limit(limits.MaxFiles)
	bound = memberOverhead
	err = a.members(ctx, func(_ string, entry files.Entry) error {
		if left--; left < 0 {
			return contract.ErrInvalidArgument.Errorf("the archive would have more than %.0f files", a.call.Limit(limits.MaxFiles)).
				Suggest("Pack less at once, or raise max_files in the policy.")
		}
		if entry.Mode.IsRegular() && errors.Is(unix.Access(entry.Path, unix.R_OK), unix.EACCES) {
			return &fs.PathError{Op: "read", Path: entry.Path, Err: unix.EACCES}
		}
		bound += entry.Size + entry.Size/100 + memberOverhead
		return nil
	})
	return bound, err
}

func (a *archive) pack(ctx context.Context, to io.Writer) (size int64, err error) {
	out := &boundedWriter{ctx: ctx, to: to, limit: int64(a.call.Limit(limits.MaxBytes))}
	// The level is valid, which is all that the constructors check.
	if a.format == tarFormat {
		compressed, _ := gzip.NewWriterLevel(out, gzip.BestSpeed)
		packed := tar.NewWriter(compressed)
		if err := a.members(ctx, func(name string, entry files.Entry) error { return files.AddToTar(ctx, packed, name, entry) }); err != nil {
			return 0, err
		}
		err = cmp.Or(packed.Close(), compressed.Close())
		return out.size, err
	}
	packed := zip.NewWriter(out)
	deflater, _ := flate.NewWriter(nil, flate.BestSpeed)
	packed.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) {
		deflater.Reset(w)
		return deflater, nil
	})
	if err := a.members(ctx, func(name string, entry files.Entry) error { return addToZip(packed, name, entry) }); err != nil {
		return 0, err
	}
	err = packed.Close()
	return out.size, err
}

func addToZip(packed *zip.Writer, name string, entry files.Entry) error {
	file, opened, err := files.Open(entry.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: opened.Modified}
	header.SetMode(opened.Mode)
	member, err := packed.CreateHeader(header)
	if err == nil {
		_, err = io.Copy(member, io.LimitReader(file, opened.Size))
	}
	return err
}

// boundedWriter counts what passes, and fails past its limit or once its call has ended.
type boundedWriter struct {
	ctx         context.Context
	to          io.Writer
	size, limit int64
}

func (w *boundedWriter) Write(p []byte) (int, error) {
	if w.size += int64(len(p)); w.size > w.limit {
		return 0, files.TooLarge("the archive", w.limit)
	}
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.to.Write(p)
}
