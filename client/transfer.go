package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"

	"github.com/agent-sandbox-go/abx/client/internal/envd"
	"github.com/agent-sandbox-go/abx/client/internal/tree"
	"github.com/agent-sandbox-go/abx/client/internal/wholefile"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// TransferOption adjusts [Files.Upload] and [Files.Download].
type TransferOption func(*transferOptions)

type transferOptions struct {
	excludes wire.Excludes
	progress func(int64)
}

// WithExclude leaves entries out of a tree. A pattern is as for path.Match. One
// without a slash, such as "node_modules" or "*.log", matches a name at any
// depth, and any other matches the path from the tree's root.
func WithExclude(patterns ...string) TransferOption {
	return func(o *transferOptions) { o.excludes = append(o.excludes, patterns...) }
}

// WithProgress reports how many bytes have moved so far. The count falls if a transfer starts again.
func WithProgress(report func(bytes int64)) TransferOption {
	return func(o *transferOptions) { o.progress = report }
}

func transferOptionsOf(remote string, options []TransferOption) (transferOptions, error) {
	o := transferOptions{progress: func(int64) {}}
	for _, option := range options {
		option(&o)
	}
	if remote == "" {
		return o, errNoPath()
	}
	return o, o.excludes.Validate()
}

// Upload copies a local file or directory to the path remote, with its modes
// and links. A directory is merged into what is there, and each file in it is
// replaced whole or not at all.
func (f Files) Upload(ctx context.Context, local, remote string, options ...TransferOption) (err error) {
	ctx, observed := f.sandbox.observe(ctx, "Files.Upload", slog.String("path", remote))
	defer observed.end(&err)
	o, err := transferOptionsOf(remote, options)
	if err != nil {
		return err
	}
	source, err := os.Open(local)
	if err != nil {
		return localError(err)
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return localError(err)
	}
	if !info.IsDir() {
		var mode []WriteOption
		if info.Mode().IsRegular() {
			mode = append(mode, WithMode(tree.Permissions(info)))
		}
		return localError(f.Write(ctx, remote, &progressFile{progressReader{source, o.progress, 0}, source}, mode...))
	}

	ours, err := f.sandbox.envd.Ours(ctx)
	if err != nil {
		return err
	}
	send := func() error {
		archive, packer := io.Pipe()
		defer archive.Close()
		go func() { packer.CloseWithError(localError(tree.Pack(packer, local, o.excludes))) }()
		content := &progressReader{archive, o.progress, 0}
		if ours {
			return f.sandbox.envd.Upload(ctx, treeQuery(remote, nil), content)
		}
		cmd := f.sandbox.Command(ctx, "/bin/sh", "-c", `mkdir -p -- "$0" && cd -- "$0" && exec tar -xpf -`, remote)
		cmd.Stdin = content
		return runTool(cmd)
	}
	return f.sandbox.envd.Link.Retry(ctx, send)
}

// Download copies the file or directory remote to the path local, with its modes
// and links. A directory is merged into what is there, and each file in it is
// replaced whole or not at all. Nothing is written outside local, whatever the
// sandbox sends, but its links may point anywhere.
func (f Files) Download(ctx context.Context, remote, local string, options ...TransferOption) (err error) {
	ctx, observed := f.sandbox.observe(ctx, "Files.Download", slog.String("path", remote))
	defer observed.end(&err)
	o, err := transferOptionsOf(remote, options)
	if err != nil {
		return err
	}
	info, err := f.Stat(ctx, remote)
	// A policy may allow transfers and nothing else, and a stock envd can send files that it cannot describe.
	if err != nil && !errors.Is(err, contract.ErrEndpointDisabled) && !errors.Is(err, envd.ErrNeedsUTF8) {
		return err
	}
	if info == nil || !info.IsDir() {
		return f.downloadFile(ctx, remote, local, info, o)
	}

	ours, err := f.sandbox.envd.Ours(ctx)
	if err != nil {
		return err
	}
	receive := func() error {
		archive, err := f.openTree(ctx, remote, o.excludes, ours)
		if err != nil {
			return err
		}
		defer archive.Close()
		if err := tree.Unpack(&progressReader{archive, o.progress, 0}, local, o.excludes); err != nil {
			return localError(err)
		}
		// Only the stream's own end shows that the tree was whole.
		if _, err := io.CopyN(io.Discard, archive, 1<<20); !errors.Is(err, io.EOF) {
			return cmp.Or(err, error(contract.ErrProtocol.Errorf("the sandbox sent more after the end of the tree")))
		}
		return nil
	}
	return f.sandbox.envd.Link.Retry(ctx, receive)
}

func (f Files) downloadFile(ctx context.Context, remote, local string, info fs.FileInfo, o transferOptions) error {
	content, err := f.Open(ctx, remote)
	if err != nil {
		return err
	}
	defer content.Close()
	counted := &progressReader{content, o.progress, 0}
	if existing, err := os.Stat(local); err == nil && !existing.Mode().IsRegular() {
		// A pipe or a device cannot be replaced, and a directory refuses here.
		device, err := os.OpenFile(local, os.O_WRONLY, 0)
		if err != nil {
			return localError(err)
		}
		_, err = io.Copy(device, counted)
		return localError(errors.Join(err, device.Close()))
	}
	mode := fs.FileMode(0o644)
	if info != nil {
		mode = info.Mode().Perm()
	}
	if err := os.MkdirAll(filepath.Dir(local), 0o777); err != nil {
		return localError(err)
	}
	return localError(wholefile.Write(local, counted, mode))
}

func (f Files) openTree(ctx context.Context, remote string, excludes []string, ours bool) (io.ReadCloser, error) {
	if ours {
		return f.sandbox.envd.Download(ctx, treeQuery(remote, excludes), 0)
	}
	archive, output := io.Pipe()
	cmd := f.sandbox.Command(ctx, "tar", "-cf", "-", ".")
	cmd.Dir, cmd.Stdout = remote, output
	go func() { output.CloseWithError(runTool(cmd)) }()
	return archive, nil
}

func treeQuery(remote string, excludes []string) url.Values {
	return url.Values{"path": {remote}, "archive": {"tar"}, "exclude": excludes}
}

// localError codes a failure on this machine, and leaves a coded one as it is.
func localError(err error) error {
	if _, coded := errors.AsType[*Error](err); coded || err == nil {
		return err
	}
	kind := contract.AsError(err).Kind
	if kind == contract.ErrUnknown {
		kind = contract.ErrFileOperation
	}
	return kind.Errorf("on this machine: %w", err).Suggest("Check the local path, its permissions and the free space.")
}

type progressReader struct {
	reader io.Reader
	report func(int64)
	done   int64
}

func (r *progressReader) Read(p []byte) (int, error) {
	n, err := r.reader.Read(p)
	r.done += int64(n)
	r.report(r.done)
	return n, err
}

type progressFile struct {
	progressReader
	file io.Seeker
}

func (f *progressFile) Seek(offset int64, whence int) (position int64, err error) {
	f.done, err = f.file.Seek(offset, whence)
	return f.done, err
}
