package client

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/agent-sandbox-go/abx/contract"
)

const maxOutputEntries = 10_000

// OutputFile is a file that was made or changed while a cell ran. See [Code].OutputDir.
type OutputFile struct {
	// Path begins with the OutputDir, and is fit for [Files.Read].
	Path string `json:"path"`
	Size int64  `json:"size"`
}

// fileStates are the regular files below a directory, by path.
type fileStates map[string]fs.FileInfo

// statesBelow follows no links. A directory that is missing has no files.
func (f Files) statesBelow(ctx context.Context, dir string) (fileStates, error) {
	states, count := fileStates{}, 0
	for pending := []string{dir}; len(pending) > 0; pending = pending[1:] {
		entries, err := f.sandbox.envd.List(ctx, pending[0])
		isClosed := pending[0] != dir && errors.Is(err, fs.ErrPermission)
		if isClosed || errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if count += len(entries); count > maxOutputEntries {
			return nil, contract.ErrFileSizeLimit.Errorf("the output directory %s has more than %d entries", dir, maxOutputEntries).
				Suggest("Give the cell a directory of its own.")
		}
		infos, err := sortedInfos(entries)
		if err != nil {
			return nil, err
		}
		for _, info := range infos {
			if name := path.Join(pending[0], info.Name()); info.IsDir() {
				pending = append(pending, name)
			} else if info.Mode().IsRegular() {
				states[name] = info
			}
		}
	}
	return states, nil
}

// changedSince returns the files that are new, or have another size or time, sorted by path.
func (now fileStates) changedSince(before fileStates) (changed []OutputFile) {
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if is, was := now[name], before[name]; was == nil || was.Size() != is.Size() || !was.ModTime().Equal(is.ModTime()) {
			changed = append(changed, OutputFile{Path: name, Size: is.Size()})
		}
	}
	return changed
}
