package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
)

// completeID serves a command whose first argument is a sandbox's id.
func (a *app) completeID(command *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return a.completeIDs(command, nil, prefix)
}

// completeIDs serves a command that takes only ids. It leaves out those that are typed already.
func (a *app) completeIDs(command *cobra.Command, typed []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var ids []cobra.Completion
	if c, err := a.client(); err == nil {
		for info, err := range c.List(command.Context(), client.Filter{}) {
			if err == nil && strings.HasPrefix(info.ID, prefix) && !slices.Contains(typed, info.ID) {
				ids = append(ids, info.ID)
			}
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}

// completeLocation serves cp, one of whose two paths is ID:PATH. Where no id fits, the shell offers local files.
func (a *app) completeLocation(command *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 1 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if len(args) == 1 {
		if id, _ := splitLocation(args[0]); id != "" {
			return nil, cobra.ShellCompDirectiveDefault
		}
	}
	ids, _ := a.completeIDs(command, nil, prefix)
	if len(ids) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	for i := range ids {
		ids[i] += ":"
	}
	return ids, cobra.ShellCompDirectiveNoSpace
}
