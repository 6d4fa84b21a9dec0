package main

import (
	"context"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
)

func (a *app) diffCommand() *cobra.Command {
	var options client.ChangeOptions
	command := &cobra.Command{
		Use:   "diff ID [PATH...]",
		Short: "List the files that a sandbox has added (A), modified (M) and removed (D)",
		Example: `  id=$(abx create)
  abx exec $id -- 'echo hello >note.txt'
  abx diff $id
  abx diff $id --patch note.txt`,
		Args: cobra.MinimumNArgs(1),
	}
	command.Flags().BoolVarP(&options.Diff, "patch", "p", false, "print a unified diff")
	command.Flags().BoolVarP(&options.Diff, "unified", "u", false, "the same as --patch")
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, paths []string) error {
		options.Paths = paths
		changes, err := sb.Changes(ctx, options)
		if err != nil {
			return err
		}
		if options.Diff && !a.json {
			return a.showDiffs(changes)
		}
		var rows [][]string
		for _, change := range changes {
			if change.IsDir {
				change.Path += "/"
			}
			rows = append(rows, row(changeLetters[change.Kind], change.Path))
		}
		return a.show(append([]client.Change{}, changes...), rows...)
	})
}

var changeLetters = map[provider.ChangeKind]string{provider.ChangeAdded: "A", provider.ChangeModified: "M", provider.ChangeRemoved: "D"}

// showDiffs writes the exact bytes, so that they can be applied, unless they go to a terminal.
func (a *app) showDiffs(changes []client.Change) error {
	_, onTerminal := terminalOf(a.stdout)
	for _, change := range changes {
		if onTerminal {
			change.Diff = printable(strings.ReplaceAll(change.Diff, "\r\n", "\n"))
		}
		if _, err := io.WriteString(a.stdout, change.Diff); err != nil {
			return err
		}
	}
	return nil
}
