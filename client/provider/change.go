package provider

import "context"

// Change is a file, link or directory that differs from when its sandbox became ready.
type Change struct {
	// Path is absolute.
	Path string     `json:"path"`
	Kind ChangeKind `json:"kind"`
	// IsDir says that it is a directory, or was one until it was removed. What is in it has changes of its own.
	IsDir bool `json:"is_dir,omitempty"`
	// Diff is the change as git writes it, if that was asked for. It is empty for what git leaves
	// out, such as a directory. For a binary file, or one past a limit, it only says that they differ.
	Diff string `json:"diff,omitempty"`
}

// ChangeKind says what happened to a file. A renamed one is removed and added.
type ChangeKind string

// The kinds of change. A file is modified if its content, its type or its permissions differ.
const (
	ChangeAdded    ChangeKind = "added"
	ChangeModified ChangeKind = "modified"
	ChangeRemoved  ChangeKind = "removed"
)

// ChangeOptions say which changes to list. The zero value lists all, without diffs.
type ChangeOptions struct {
	// Paths keeps only what is at or below one of these. Links in them are not followed.
	Paths []string
	// Diff asks for each change's unified diff.
	Diff bool
}

// ChangeLister tells how a sandbox's files differ from when it became ready.
type ChangeLister interface {
	// Changes returns them sorted by path. The paths in options are clean and absolute.
	Changes(ctx context.Context, id string, options ChangeOptions) ([]Change, error)
}
