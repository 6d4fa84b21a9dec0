package main

import (
	"context"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
)

// standardStream, as a local path, means standard input or output.
const standardStream = "-"

const excludeUsage = "leave out what matches this `pattern`, such as node_modules or '*.log'"

type transferred struct {
	Local  string `json:"local"`
	Remote string `json:"remote"`
}

func (a *app) uploadCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "upload ID LOCAL REMOTE",
		Short: "Copy a file or directory into a sandbox",
		Long:  "Copy a file or directory into a sandbox. A directory is merged into REMOTE, and a file goes into REMOTE if that is a directory. LOCAL may be - for standard input.",
		Args:  cobra.ExactArgs(3),
	}
	excludes := command.Flags().StringArray("exclude", nil, excludeUsage)
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, args []string) error {
		remote, err := a.upload(ctx, sb, args[0], args[1], *excludes)
		if err != nil {
			return err
		}
		return a.show(transferred{args[0], remote})
	})
}

// upload returns the path that it wrote.
func (a *app) upload(ctx context.Context, sb *client.Sandbox, local, remote string, excludes []string) (string, error) {
	if local == standardStream {
		return remote, sb.Files().Write(ctx, remote, a.stdin)
	}
	var size int64
	if source, err := os.Stat(local); err == nil && !source.IsDir() {
		size = source.Size()
		if target, err := sb.Files().Stat(ctx, remote); strings.HasSuffix(remote, "/") || err == nil && target.IsDir() {
			remote = path.Join(remote, filepath.Base(local))
		}
	}
	progress, erase := a.transferProgress("Uploading", size)
	defer erase()
	return remote, sb.Files().Upload(ctx, local, remote, client.WithExclude(excludes...), progress)
}

func (a *app) downloadCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "download ID REMOTE LOCAL",
		Short: "Copy a file or directory out of a sandbox",
		Long:  "Copy a file or directory out of a sandbox. A directory is merged into LOCAL, and a file goes into LOCAL if that is a directory. LOCAL may be - for standard output.",
		Args:  cobra.ExactArgs(3),
	}
	excludes := command.Flags().StringArray("exclude", nil, excludeUsage)
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, args []string) error {
		return a.download(ctx, sb, args[0], args[1], *excludes)
	})
}

func (a *app) download(ctx context.Context, sb *client.Sandbox, remote, local string, excludes []string) error {
	if local == standardStream {
		content, err := sb.Files().Open(ctx, remote)
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = io.Copy(a.stdout, content)
		return err
	}
	var size int64
	if source, err := sb.Files().Stat(ctx, remote); err != nil || !source.IsDir() {
		if err == nil {
			size = source.Size()
		}
		if target, err := os.Stat(local); strings.HasSuffix(filepath.ToSlash(local), "/") || err == nil && target.IsDir() {
			local = filepath.Join(local, path.Base(remote))
		}
	}
	progress, erase := a.transferProgress("Downloading", size)
	err := sb.Files().Download(ctx, remote, local, client.WithExclude(excludes...), progress)
	if erase(); err != nil {
		return err
	}
	return a.show(transferred{local, remote})
}

func (a *app) transferProgress(step string, total int64) (option client.TransferOption, erase func()) {
	report, erase := a.progressBar()
	return client.WithProgress(func(done int64) { report(provider.Progress{Step: step, Done: done, Total: total}) }), erase
}
