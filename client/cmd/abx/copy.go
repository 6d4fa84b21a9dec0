package main

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
)

// copyCommand is upload and download in the form that docker cp and scp have.
func (a *app) copyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "cp LOCAL ID:REMOTE | ID:REMOTE LOCAL",
		Short: "Copy a file or directory into or out of a sandbox",
		Long:  "Copy a file or directory into or out of a sandbox, as upload and download do. Start a local path that has a colon with ./",
		Args:  cobra.ExactArgs(2),
	}
	command.ValidArgsFunction = a.completeLocation
	excludes := command.Flags().StringArray("exclude", nil, excludeUsage)
	command.RunE = func(command *cobra.Command, args []string) error {
		sourceID, source := splitLocation(args[0])
		targetID, target := splitLocation(args[1])
		if (sourceID == "") == (targetID == "") {
			return usageError(command, errors.New("exactly one of the two paths must be in a sandbox, written as ID:PATH"))
		}
		return a.inSandbox(command.Context(), cmp.Or(sourceID, targetID), func(ctx context.Context, sb *client.Sandbox) error {
			if sourceID != "" {
				return a.download(ctx, sb, source, target, *excludes)
			}
			written, err := a.upload(ctx, sb, source, target, *excludes)
			if err != nil {
				return err
			}
			return a.show(transferred{source, written})
		})
	}
	return command
}

// splitLocation takes ID:PATH apart. The id may have a colon of its own, after its provider's
// name. For a local path the id is empty.
func splitLocation(location string) (id, path string) {
	id, path, hasColon := strings.Cut(location, ":")
	if !hasColon || id == "" || strings.ContainsAny(id, `/\.`) || filepath.VolumeName(location) != "" {
		return "", location
	}
	if slices.Contains(provider.Names(), strings.ToLower(id)) {
		var bare string
		bare, path, _ = strings.Cut(path, ":")
		id += ":" + bare
	}
	return id, cmp.Or(path, ".")
}
