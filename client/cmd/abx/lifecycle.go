package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

func (a *app) listCommand() *cobra.Command {
	var (
		filter = client.Filter{Metadata: pairs{}}
		status string
		limit  int
	)
	command := &cobra.Command{
		Use:   "list",
		Short: "List the live sandboxes, newest first",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			filter.State = provider.State(strings.ToLower(status))
			if !slices.Contains([]provider.State{"", provider.StateCreating, provider.StateRunning, provider.StatePaused}, filter.State) {
				return usageError(command, fmt.Errorf("the status %q is not creating, running or paused", status))
			}
			infos, err := a.list(command.Context(), filter)
			if err != nil {
				return err
			}
			if limit > 0 && len(infos) > limit {
				a.note("Showing %d of %d sandboxes. --limit 0 shows all.", limit, len(infos))
				infos = infos[:limit]
			}
			rows := [][]string{row("ID", "STATE", "FROM", "ENDS IN", "METADATA")}
			for _, info := range infos {
				rows = append(rows, row(info.ID, info.State, cmp.Or(info.Template, info.Image), endsIn(info), joinPairs(info.Metadata)))
			}
			return a.show(infos, rows...)
		},
	}
	command.Flags().StringVarP(&status, "status", "s", "", "only those that are creating, running or paused")
	command.Flags().IntVarP(&limit, "limit", "l", 20, "show this many at most; 0 shows all")
	command.Flags().VarP(pairs(filter.Metadata), "metadata", "m", "only those with this label")
	command.Flags().StringP("region", "r", "", "the cloud's region")
	return command
}

func (a *app) list(ctx context.Context, filter client.Filter) ([]client.Info, error) {
	c, err := a.client()
	if err != nil {
		return nil, err
	}
	infos := []client.Info{}
	for info, err := range c.List(ctx, filter) {
		if err != nil {
			return nil, err
		}
		infos = append(infos, info)
	}
	slices.SortFunc(infos, func(x, y client.Info) int { return y.CreatedAt.Compare(x.CreatedAt) })
	return infos, nil
}

func remaining(info client.Info) time.Duration {
	return max(0, time.Until(info.Deadline).Round(time.Second))
}

// isKept reports whether a sandbox is paused and does not expire. E2B gives such a one a deadline that has passed.
func isKept(info client.Info) bool {
	return info.State == provider.StatePaused && (time.Now().After(info.Deadline) || remaining(info) > provider.Forever/2)
}

func endsIn(info client.Info) string {
	switch {
	case info.Deadline.IsZero(): // a plugin need not say
		return "unknown"
	case isKept(info):
		return "never"
	case info.Lifecycle.PauseAtDeadline && info.State != provider.StatePaused:
		return "pauses in " + remaining(info).String()
	}
	return remaining(info).String()
}

func deadlineRow(info client.Info) []string {
	when := fmt.Sprintf("%s (in %v)", info.Deadline.Local().Format(time.DateTime), remaining(info))
	switch {
	case info.Deadline.IsZero(), isKept(info):
		return row("Ends", endsIn(info))
	case info.Lifecycle.PauseAtDeadline && info.State != provider.StatePaused:
		return row("Pauses", when)
	}
	return row("Ends", when)
}

func joinPairs(values map[string]string) string {
	var entries []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		entries = append(entries, key+"="+values[key])
	}
	return strings.Join(entries, " ")
}

func (a *app) infoCommand() *cobra.Command {
	return a.onSandbox(&cobra.Command{Use: "info ID", Short: "Describe a sandbox"}, func(ctx context.Context, sb *client.Sandbox, _ []string) error {
		return a.showInfo(ctx, sb)
	})
}

func (a *app) showInfo(ctx context.Context, sb *client.Sandbox) error {
	info, err := sb.Info(ctx)
	if err != nil {
		return err
	}
	rows := [][]string{
		row("ID", info.ID), row("State", info.State), row("Template", info.Template), row("Image", info.Image),
		row("Created", info.CreatedAt.Local().Format(time.DateTime)),
		deadlineRow(info),
		row("Metadata", joinPairs(info.Metadata)),
		row("CPU limit", info.Resources.CPUs), row("Memory limit (MiB)", info.Resources.MemoryMiB), row("Process limit", info.Resources.Processes),
		row("Disk limit (MiB)", info.Resources.DiskMiB),
	}
	if info.Lifecycle.ResumeOnUse {
		rows = append(rows, row("Resumes", "on use"))
	}
	if usage := info.Usage; usage != nil {
		rows = append(rows, row("CPU time", fmt.Sprintf("%.2fs", usage.CPUSeconds)), row("Memory", byteSize(usage.MemoryBytes)), row("Disk", byteSize(usage.DiskBytes)))
	}
	for _, warning := range info.Warnings {
		rows = append(rows, row("Warning", warning))
	}
	return a.show(info, slices.DeleteFunc(rows, func(r []string) bool { return r[1] == "" || r[1] == "0" })...)
}

func (a *app) extendCommand() *cobra.Command {
	command := &cobra.Command{Use: "extend ID SECONDS", Short: "Move a sandbox's deadline to this long from now", Args: cobra.ExactArgs(2)}
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, args []string) error {
		var lifetime duration
		if err := lifetime.Set(args[0]); err != nil {
			return usageError(command, err)
		}
		if err := sb.SetLifetime(ctx, time.Duration(lifetime)); err != nil {
			return err
		}
		return a.showInfo(ctx, sb)
	})
}

func (a *app) killCommand() *cobra.Command {
	var all, yes bool
	command := &cobra.Command{
		Use:               "kill ID... | --all",
		Short:             "End sandboxes and everything in them",
		ValidArgsFunction: a.completeIDs,
		RunE: func(command *cobra.Command, ids []string) error {
			if all == (len(ids) > 0) {
				return usageError(command, errors.New("name the sandboxes, or give --all"))
			}
			if all {
				infos, err := a.list(command.Context(), client.Filter{})
				if err != nil {
					return err
				}
				for _, info := range infos {
					ids = append(ids, info.ID)
				}
				if err := a.confirm(yes || len(ids) == 0, fmt.Sprintf("Kill all %d sandboxes?", len(ids))); err != nil {
					return err
				}
			}
			return a.kill(command.Context(), ids, all)
		},
	}
	command.Flags().BoolVar(&all, "all", false, "kill every sandbox of the provider")
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	command.Flags().StringP("region", "r", "", "the cloud's region")
	return command
}

// kill goes on after a failure, so that one bad id spares no other sandbox.
func (a *app) kill(ctx context.Context, ids []string, mayBeGone bool) error {
	c, err := a.client()
	if err != nil {
		return err
	}
	killed, status := []string{}, 0
	for _, id := range ids {
		if err := c.Kill(ctx, id); err == nil {
			killed = append(killed, id)
		} else if !mayBeGone || !errors.Is(err, contract.ErrSandboxNotFound) {
			status = a.report(err)
		}
	}
	return cmp.Or(a.show(map[string][]string{"killed": killed}), error(exitStatus(status)))
}
