package client

import (
	"context"
	"io"
	"io/fs"
	"iter"
	"log/slog"
	"net/url"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/envd"
	"github.com/agent-sandbox-go/abx/contract"
)

// Files are a sandbox's files. Paths use slashes, and relative ones start at
// the work directory. Errors match fs.ErrNotExist and its siblings.
type Files struct{ sandbox *Sandbox }

// Files returns the sandbox's files.
func (s *Sandbox) Files() Files { return Files{s} }

// WriteOption adjusts [Files.Write].
type WriteOption func(*writeOptions)

type writeOptions struct{ mode *fs.FileMode }

// WithMode sets the file's permissions. By default an old file keeps its own.
func WithMode(mode fs.FileMode) WriteOption {
	return func(o *writeOptions) { o.mode = new(mode.Perm()) }
}

// Write streams content to a file and makes its parents. The file is replaced
// whole or not at all, and keeps its mode, owner and links. If content is an
// io.Seeker, a cut connection makes Write start again by itself.
func (f Files) Write(ctx context.Context, path string, content io.Reader, options ...WriteOption) (err error) {
	ctx, observed := f.sandbox.observe(ctx, "Files.Write", slog.String("path", path))
	defer observed.end(&err)
	var o writeOptions
	for _, option := range options {
		option(&o)
	}
	if path == "" {
		return errNoPath()
	}
	query := url.Values{"path": {path}}
	if o.mode != nil {
		query.Set("mode", strconv.FormatUint(uint64(*o.mode), 8))
	}
	if err := f.sandbox.envd.Upload(ctx, query, content); err != nil || o.mode == nil {
		return err
	}
	if ours, err := f.sandbox.envd.Ours(ctx); ours || err != nil {
		return err
	}
	return runTool(f.sandbox.Command(ctx, "chmod", query.Get("mode"), "--", path))
}

// errNoPath stops a mistake that envd would take to mean the work directory.
func errNoPath() error {
	return contract.ErrInvalidPath.Errorf("the path is empty").Suggest(`Name a file, or "." for the work directory.`)
}

// runTool runs a program that does what a stock envd has no call for.
func runTool(cmd *Cmd) error {
	stderr := &headTail{limit: exitErrorStderr}
	cmd.Stderr = stderr
	if err := cmd.Run(); err != nil {
		return contract.ErrFileOperation.Errorf("%w: %s", err, strings.TrimSpace(string(stderr.marked())))
	}
	return nil
}

// Open streams a file's content, for as long as ctx lasts. After a cut
// connection it goes on where it stopped, unless the file has changed.
func (f Files) Open(ctx context.Context, path string) (_ io.ReadCloser, err error) {
	ctx, observed := f.sandbox.observe(ctx, "Files.Open", slog.String("path", path))
	defer observed.end(&err)
	return f.openAt(ctx, path, 0)
}

func (f Files) openAt(ctx context.Context, path string, offset int64) (io.ReadCloser, error) {
	if path == "" {
		return nil, errNoPath()
	}
	return f.sandbox.envd.Download(ctx, url.Values{"path": {path}}, offset)
}

// Read returns the content of a file of 256 MiB at most.
func (f Files) Read(ctx context.Context, path string) (_ []byte, err error) {
	ctx, observed := f.sandbox.observe(ctx, "Files.Read", slog.String("path", path))
	defer observed.end(&err)
	content, err := f.openAt(ctx, path, 0)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	var buffer boundedBuffer
	if _, err := io.Copy(&buffer, content); err != nil {
		return nil, err
	}
	return buffer.bytes, nil
}

// Stat describes a file, following a link.
func (f Files) Stat(ctx context.Context, path string) (_ fs.FileInfo, err error) {
	ctx, observed := f.sandbox.observe(ctx, "Files.Stat", slog.String("path", path))
	defer observed.end(&err)
	entry, err := f.sandbox.envd.Stat(ctx, path)
	if err != nil {
		return nil, err
	}
	return followedInfo(entry)
}

// List describes a directory's entries, sorted by name. Links are not followed.
func (f Files) List(ctx context.Context, path string) (_ []fs.FileInfo, err error) {
	ctx, observed := f.sandbox.observe(ctx, "Files.List", slog.String("path", path))
	defer observed.end(&err)
	entries, err := f.sandbox.envd.List(ctx, path)
	if err != nil {
		return nil, err
	}
	return sortedInfos(entries)
}

// Mkdir makes a directory and its parents. It succeeds if the directory exists.
func (f Files) Mkdir(ctx context.Context, path string) (err error) {
	ctx, observed := f.sandbox.observe(ctx, "Files.Mkdir", slog.String("path", path))
	defer observed.end(&err)
	return f.sandbox.envd.Mkdir(ctx, path)
}

// Move renames a file, link or directory, and makes the destination's parents.
func (f Files) Move(ctx context.Context, source, destination string) (err error) {
	ctx, observed := f.sandbox.observe(ctx, "Files.Move", slog.String("path", source))
	defer observed.end(&err)
	if source == "" || destination == "" {
		return errNoPath()
	}
	return f.sandbox.envd.Move(ctx, source, destination)
}

// Remove removes a path and all that is below it. It succeeds if there is nothing.
func (f Files) Remove(ctx context.Context, path string) (err error) {
	ctx, observed := f.sandbox.observe(ctx, "Files.Remove", slog.String("path", path))
	defer observed.end(&err)
	if path == "" {
		return errNoPath()
	}
	return f.sandbox.envd.Remove(ctx, path)
}

// FileOp is what happened to a file.
type FileOp string

// The changes that a watch reports. A move is FileRename for the old name and FileCreate for the new.
const (
	FileCreate FileOp = "create"
	FileWrite  FileOp = "write"
	FileRemove FileOp = "remove"
	FileRename FileOp = "rename"
	FileChmod  FileOp = "chmod"
)

// FileEvent is a change below a watched directory.
type FileEvent struct {
	// Name is relative to that directory.
	Name string
	Op   FileOp
}

// WatchOptions adjust [Files.Watch].
type WatchOptions struct {
	// Recursive also watches the directories below, new ones included.
	Recursive bool
}

// Watch reports every change in a directory from the moment that it returns.
// The watch ends with ctx, or with the one loop over its events. If the
// connection is cut, changes may be missed, so the loop gets an error and ends.
func (f Files) Watch(ctx context.Context, dir string, options WatchOptions) (_ iter.Seq2[FileEvent, error], err error) {
	ctx, observed := f.sandbox.observe(ctx, "Files.Watch", slog.String("path", dir))
	defer observed.end(&err)
	events, err := f.sandbox.envd.Watch(ctx, dir, options.Recursive)
	if err != nil {
		return nil, err
	}
	return func(yield func(FileEvent, error) bool) {
		for event, err := range events {
			if err != nil {
				yield(FileEvent{}, err)
				return
			}
			op := strings.ToLower(strings.TrimPrefix(event.GetType().String(), "EVENT_TYPE_"))
			if !yield(FileEvent{envd.Exact(event.GetName(), event.GetRawName()), FileOp(op)}, nil) {
				return
			}
		}
	}, nil
}
