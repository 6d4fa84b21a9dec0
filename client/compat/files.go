package compat

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"

	"github.com/agent-sandbox-go/abx/client"
)

// Files reads and writes a sandbox's files.
type Files struct{ files client.Files }

// EntryInfo describes a file or a directory.
type EntryInfo struct {
	Name, Path string
	// Type is "file" or "dir".
	Type string
	Size int64
}

func entryOf(name string, info fs.FileInfo) EntryInfo {
	entry := EntryInfo{info.Name(), name, "file", info.Size()}
	if info.IsDir() {
		entry.Type = "dir"
	}
	return entry
}

// Read returns a file's content.
func (f Files) Read(ctx context.Context, name string) (string, error) {
	content, err := f.files.Read(ctx, name)
	return string(content), err
}

// Write replaces a file, and makes its parents.
func (f Files) Write(ctx context.Context, name, data string) error {
	return f.files.Write(ctx, name, strings.NewReader(data))
}

// GetInfo describes a path.
func (f Files) GetInfo(ctx context.Context, name string) (EntryInfo, error) {
	info, err := f.files.Stat(ctx, name)
	if err != nil {
		return EntryInfo{}, err
	}
	return entryOf(name, info), nil
}

// List describes a directory's entries.
func (f Files) List(ctx context.Context, dir string) ([]EntryInfo, error) {
	infos, err := f.files.List(ctx, dir)
	var list []EntryInfo
	for _, info := range infos {
		list = append(list, entryOf(path.Join(dir, info.Name()), info))
	}
	return list, err
}

// Exists reports whether there is something at a path.
func (f Files) Exists(ctx context.Context, name string) (bool, error) {
	_, err := f.files.Stat(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// MakeDir makes a directory and its parents, and reports whether it is new.
func (f Files) MakeDir(ctx context.Context, dir string) (bool, error) {
	existed, err := f.Exists(ctx, dir)
	if err == nil {
		err = f.files.Mkdir(ctx, dir)
	}
	return !existed && err == nil, err
}

// Rename moves a file or a directory.
func (f Files) Rename(ctx context.Context, oldPath, newPath string) error {
	return f.files.Move(ctx, oldPath, newPath)
}

// Remove removes a path and all that is below it.
func (f Files) Remove(ctx context.Context, name string) error { return f.files.Remove(ctx, name) }
