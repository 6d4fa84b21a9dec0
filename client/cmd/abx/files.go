package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

func (a *app) filesCommand() *cobra.Command {
	return group("files", "Look at and change a sandbox's files",
		a.filesListCommand(), a.filesSearchCommand(), a.filesMoveCommand(),
		a.onPath("stat", "Describe a file", "", a.stat),
		a.onPath("mkdir", "Make a directory and its parents", "", func(ctx context.Context, sb *client.Sandbox, dir string) error {
			if err := sb.Files().Mkdir(ctx, dir); err != nil {
				return err
			}
			return a.show(map[string]string{"path": dir})
		}),
		a.filesRemoveCommand(),
	)
}

// onPath makes a command that takes a path by --path or as its second argument.
func (a *app) onPath(name, short, fallback string, do func(ctx context.Context, sb *client.Sandbox, path string) error) *cobra.Command {
	command := &cobra.Command{Use: name + " ID [PATH]", Short: short, Args: cobra.RangeArgs(1, 2)}
	target := command.Flags().StringP("path", "p", fallback, "the path, in place of the argument")
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, args []string) error {
		if len(args) > 0 && command.Flags().Changed("path") || len(args) == 0 && *target == "" {
			return usageError(command, fmt.Errorf("%s takes one path", name))
		}
		if len(args) > 0 {
			*target = args[0]
		}
		return do(ctx, sb, *target)
	})
}

type fileEntry struct {
	Name        string    `json:"name"`
	Path        string    `json:"path"`
	Type        string    `json:"type"`
	Size        int64     `json:"size"`
	Permissions string    `json:"permissions"`
	Modified    time.Time `json:"modified"`
}

func describeFile(name string, info fs.FileInfo) (fileEntry, []string) {
	kind := "file"
	if info.IsDir() {
		kind = "directory"
	} else if info.Mode()&fs.ModeSymlink != 0 {
		kind = "symlink"
	}
	entry := fileEntry{info.Name(), name, kind, info.Size(), fmt.Sprintf("%03o", uint32(info.Mode().Perm())), info.ModTime()}
	return entry, row(info.Mode(), info.Size(), info.ModTime().Local().Format(time.DateTime), name)
}

func (a *app) stat(ctx context.Context, sb *client.Sandbox, name string) error {
	info, err := sb.Files().Stat(ctx, name)
	if err != nil {
		return err
	}
	return a.show(describeFile(name, info))
}

func (a *app) filesListCommand() *cobra.Command {
	var recursive bool
	command := a.onPath("list", "List a directory", ".", func(ctx context.Context, sb *client.Sandbox, root string) error {
		entries, rows := []fileEntry{}, [][]string{}
		var walk func(dir string) error
		walk = func(dir string) error {
			infos, err := sb.Files().List(ctx, dir)
			for i := 0; err == nil && i < len(infos); i++ {
				entry, line := describeFile(path.Join(dir, infos[i].Name()), infos[i])
				if entries, rows = append(entries, entry), append(rows, line); recursive && infos[i].IsDir() {
					err = walk(entry.Path)
				}
			}
			return err
		}
		if err := walk(root); err != nil {
			return err
		}
		return a.show(entries, rows...)
	})
	command.Flags().BoolVarP(&recursive, "recursive", "r", false, "also the directories below")
	return command
}

func (a *app) filesRemoveCommand() *cobra.Command {
	var yes bool
	command := a.onPath("rm", "Remove a file, or a directory and all that is in it", "", func(ctx context.Context, sb *client.Sandbox, name string) error {
		if err := a.confirm(yes, fmt.Sprintf("Remove %s and all that is in it?", name)); err != nil {
			return err
		}
		if err := sb.Files().Remove(ctx, name); err != nil {
			return err
		}
		return a.show(map[string]string{"path": name})
	})
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return command
}

func (a *app) filesMoveCommand() *cobra.Command {
	command := &cobra.Command{Use: "mv ID SOURCE DEST", Short: "Move a file or directory"}
	source := command.Flags().StringP("source", "s", "", "what to move, in place of the argument")
	destination := command.Flags().StringP("dest", "d", "", "its new path, in place of the argument")
	command.Args = func(_ *cobra.Command, args []string) error {
		byFlags := len(args) == 1 && *source != "" && *destination != ""
		byArguments := len(args) == 3 && *source == "" && *destination == ""
		if !byFlags && !byArguments {
			return errors.New("give an id and two paths: as arguments, or with --source and --dest")
		}
		return nil
	}
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, paths []string) error {
		if len(paths) > 0 {
			*source, *destination = paths[0], paths[1]
		}
		if err := sb.Files().Move(ctx, *source, *destination); err != nil {
			return err
		}
		return a.show(map[string]string{"source": *source, "destination": *destination})
	})
}

func (a *app) filesSearchCommand() *cobra.Command {
	request := &abxv1.FilesSearchRequest{}
	command := a.onPath("search", "Find files by name or content", ".", func(ctx context.Context, sb *client.Sandbox, dir string) error {
		request.Path = dir
		reply, err := sb.Server().FilesSearch(ctx, request)
		if err != nil {
			return err
		}
		var rows [][]string
		for _, result := range reply.GetResults() {
			rows = append(rows, row(result.GetPath()))
		}
		if reply.GetTimedOut() || len(rows) == int(request.GetMaxResults()) {
			a.note("The search stopped at a limit, so there may be more.")
		}
		return a.show(reply, rows...)
	})
	command.Flags().StringVar(&request.Pattern, "pattern", "*", "a glob on file names")
	command.Flags().StringVar(&request.Content, "content", "", "text that a file must hold")
	request.MaxDepth = command.Flags().Int32("max-depth", 5, "how deep to look")
	request.MaxResults = command.Flags().Int32("max-results", 1000, "how many to find at most")
	return command
}
