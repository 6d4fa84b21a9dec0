package main

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
)

func (a *app) pauseCommand() *cobra.Command {
	return a.stateCommand("pause ID", "Stop a sandbox's processes", provider.StatePaused, (*client.Sandbox).Pause)
}

func (a *app) resumeCommand() *cobra.Command {
	return a.stateCommand("resume ID", "Continue a paused sandbox", provider.StateRunning, (*client.Sandbox).Resume)
}

func (a *app) stateCommand(use, short string, state provider.State, change func(*client.Sandbox, context.Context) error) *cobra.Command {
	return a.onSandbox(&cobra.Command{Use: use, Short: short}, func(ctx context.Context, sb *client.Sandbox, _ []string) error {
		if err := change(sb, ctx); err != nil {
			return err
		}
		return a.show(map[string]string{"id": sb.ID(), "state": string(state)})
	})
}

func (a *app) forkCommand() *cobra.Command {
	command := &cobra.Command{Use: "fork ID", Short: "Start independent copies of a sandbox, with its processes on microvm, and print their ids"}
	count := command.Flags().IntP("count", "n", 1, "how many")
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, _ []string) error {
		forks, err := sb.Fork(ctx, *count)
		if err != nil {
			return err
		}
		var ids []string
		var rows [][]string
		for _, fork := range forks {
			ids, rows = append(ids, fork.ID()), append(rows, row(fork.ID()))
			fork.Close()
		}
		return a.show(map[string][]string{"ids": ids}, rows...)
	})
}

func (a *app) snapshotCommand() *cobra.Command {
	metadata := pairs{}
	command := &cobra.Command{Use: "snapshot ID", Short: "Save a sandbox's files, and on microvm its memory, and print the snapshot's id"}
	command.Flags().VarP(metadata, "metadata", "m", "label the snapshot")
	command.AddCommand(
		&cobra.Command{Use: "list", Short: "List the snapshots, newest first", Args: cobra.NoArgs, RunE: a.listSnapshots},
		a.deleteSnapshotCommand())
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, _ []string) error {
		snapshot, err := sb.Snapshot(ctx, metadata)
		if err != nil {
			return err
		}
		return a.show(snapshot, row(snapshot.ID))
	})
}

func (a *app) listSnapshots(command *cobra.Command, _ []string) error {
	c, err := a.client()
	if err != nil {
		return err
	}
	snapshots := []client.Snapshot{}
	for snapshot, err := range c.Snapshots(command.Context()) {
		if err != nil {
			return err
		}
		snapshots = append(snapshots, snapshot)
	}
	slices.SortFunc(snapshots, func(x, y client.Snapshot) int { return y.CreatedAt.Compare(x.CreatedAt) })
	rows := [][]string{row("ID", "OF", "CREATED", "METADATA")}
	for _, s := range snapshots {
		rows = append(rows, row(s.ID, s.SandboxID, s.CreatedAt.Local().Format(time.DateTime), joinPairs(s.Metadata)))
	}
	return a.show(snapshots, rows...)
}

func (a *app) deleteSnapshotCommand() *cobra.Command {
	command := &cobra.Command{Use: "delete SNAPSHOT", Short: "Delete a snapshot", Args: cobra.ExactArgs(1)}
	yes := command.Flags().BoolP("yes", "y", false, "do not ask")
	command.RunE = func(command *cobra.Command, args []string) error {
		c, err := a.client()
		if err != nil {
			return err
		}
		if err := a.confirm(*yes, "Delete the snapshot "+args[0]+"?"); err != nil {
			return err
		}
		if err := c.DeleteSnapshot(command.Context(), args[0]); err != nil {
			return err
		}
		return a.show(map[string]string{"deleted": args[0]})
	}
	return command
}
