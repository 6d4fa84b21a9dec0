package client

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"path"

	"github.com/agent-sandbox-go/abx/client/internal/envd"
	"github.com/agent-sandbox-go/abx/contract"
)

// FS returns the tree at root as an fs.FS, which works for as long as ctx
// lasts. It is also an fs.StatFS, fs.ReadDirFS and fs.ReadLinkFS, and its files
// stream and seek. Like os.DirFS, it follows links out of root.
func (f Files) FS(ctx context.Context, root string) fs.FS { return remoteFS{ctx, f, cmp.Or(root, ".")} }

type remoteFS struct {
	ctx   context.Context
	files Files
	root  string
}

// at calls do with the sandbox's path for name, and reports failure as io/fs asks.
func at[T any](r remoteFS, op, name string, do func(full string) (T, error)) (result T, err error) {
	if err = fs.ErrInvalid; fs.ValidPath(name) {
		result, err = do(path.Join(r.root, name))
	}
	if err != nil {
		err = &fs.PathError{Op: op, Path: name, Err: err}
	}
	return result, err
}

func (r remoteFS) Stat(name string) (fs.FileInfo, error) {
	return at(r, "stat", name, func(full string) (fs.FileInfo, error) { return r.files.Stat(r.ctx, full) })
}

func (r remoteFS) Lstat(name string) (fs.FileInfo, error) {
	return at(r, "lstat", name, func(full string) (fs.FileInfo, error) {
		entry, err := r.files.sandbox.envd.Stat(r.ctx, full)
		if err != nil {
			return nil, err
		}
		return ownInfo(entry), nil
	})
}

func (r remoteFS) ReadLink(name string) (string, error) {
	return at(r, "readlink", name, func(full string) (string, error) {
		entry, err := r.files.sandbox.envd.Stat(r.ctx, full)
		target := cmp.Or(envd.Exact(entry.GetLinkText(), entry.GetRawLinkText()), entry.GetSymlinkTarget())
		if err == nil && target == "" {
			err = fs.ErrInvalid
		}
		return target, err
	})
}

func (r remoteFS) ReadDir(name string) ([]fs.DirEntry, error) {
	return at(r, "readdir", name, func(full string) ([]fs.DirEntry, error) {
		infos, err := r.files.List(r.ctx, full)
		var entries []fs.DirEntry
		for _, info := range infos {
			entries = append(entries, fs.FileInfoToDirEntry(info))
		}
		return entries, err
	})
}

func (r remoteFS) Open(name string) (fs.File, error) {
	return at(r, "open", name, func(full string) (fs.File, error) {
		info, err := r.files.Stat(r.ctx, full)
		if err != nil {
			return nil, err
		}
		return &remoteFile{fs: r, name: name, info: info}, nil
	})
}

// remoteFile fetches its content or its entries on first use.
type remoteFile struct {
	fs   remoteFS
	name string
	info fs.FileInfo

	offset  int64
	content io.ReadCloser
	entries []fs.DirEntry
	listed  bool
	closed  bool
}

func (f *remoteFile) Stat() (fs.FileInfo, error) { return f.info, nil }

func (f *remoteFile) Read(p []byte) (n int, err error) {
	if f.content == nil {
		f.content, err = at(f.fs, "read", f.name, func(full string) (io.ReadCloser, error) {
			switch {
			case f.closed:
				return nil, fs.ErrClosed
			case f.info.IsDir():
				return nil, contract.ErrIsDirectory.Errorf("%s is a directory", full)
			case f.offset > 0 && f.offset >= f.info.Size():
				return io.NopCloser(io.MultiReader()), nil
			}
			return f.fs.files.openAt(f.fs.ctx, full, f.offset)
		})
		if err != nil {
			return 0, err
		}
	}
	n, err = f.content.Read(p)
	f.offset += int64(n)
	return n, err
}

func (f *remoteFile) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += f.offset
	case io.SeekEnd:
		offset += f.info.Size()
	}
	if offset < 0 {
		return 0, &fs.PathError{Op: "seek", Path: f.name, Err: fs.ErrInvalid}
	}
	if offset != f.offset {
		f.drop()
	}
	f.offset = offset
	return offset, nil
}

func (f *remoteFile) ReadDir(n int) (entries []fs.DirEntry, err error) {
	if !f.listed {
		if f.entries, err = f.fs.ReadDir(f.name); err != nil {
			return nil, err
		}
		f.listed = true
	}
	if n > 0 && len(f.entries) == 0 {
		return nil, io.EOF
	}
	if n <= 0 || n > len(f.entries) {
		n = len(f.entries)
	}
	entries, f.entries = f.entries[:n:n], f.entries[n:]
	return entries, nil
}

func (f *remoteFile) Close() error {
	f.closed = true
	f.drop()
	return nil
}

func (f *remoteFile) drop() {
	if f.content != nil {
		f.content.Close()
		f.content = nil
	}
}
