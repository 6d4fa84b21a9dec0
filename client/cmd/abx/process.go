package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

func (a *app) processCommand() *cobra.Command {
	return group("process", "List, follow and signal a sandbox's commands. PROCESS is an id or a pid",
		a.processListCommand(), a.processInfoCommand(), a.processAttachCommand(), a.processSignalCommand())
}

func processRows(processes ...client.Process) [][]string {
	rows := [][]string{row("ID", "PID", "STATE", "OUTPUT", "COMMAND")}
	for _, p := range processes {
		state := "running"
		if !p.Running {
			state = fmt.Sprintf("exited %d", p.ExitCode)
		}
		rows = append(rows, row(p.ID, p.PID, state, byteSize(p.EndOffset), strings.Join(p.Args, " ")))
	}
	return rows
}

func (a *app) processListCommand() *cobra.Command {
	command := &cobra.Command{Use: "list ID", Short: "List the commands that run"}
	all := command.Flags().BoolP("all", "a", false, "also those that finished lately")
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, _ []string) error {
		processes, err := sb.Processes(ctx)
		if err != nil {
			return err
		}
		processes = slices.DeleteFunc(processes, func(p client.Process) bool { return !p.Running && !*all })
		return a.show(processes, processRows(processes...)...)
	})
}

func (a *app) processInfoCommand() *cobra.Command {
	command := &cobra.Command{Use: "info ID PROCESS", Short: "Describe a command", Args: cobra.ExactArgs(2)}
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, args []string) error {
		processes, err := sb.Processes(ctx)
		if err != nil {
			return err
		}
		for _, p := range slices.Backward(processes) {
			if p.ID == args[0] || strconv.Itoa(p.PID) == args[0] {
				return a.show(p, processRows(p)...)
			}
		}
		return contract.ErrProcessNotFound.Errorf("%s has no process %s", sb.ID(), args[0])
	})
}

func (a *app) processAttachCommand() *cobra.Command {
	command := &cobra.Command{Use: "attach ID PROCESS", Short: "Follow a command's output, and exit with its status", Args: cobra.ExactArgs(2)}
	offset := command.Flags().Int64("offset", 0, "begin at this byte of its output")
	feed := command.Flags().Bool("stdin", false, "send it standard input, up to the end")
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, args []string) error {
		cmd := sb.Attach(ctx, args[0], *offset)
		if *feed {
			cmd.Stdin = a.stdin
		}
		return a.follow(cmd)
	})
}

func (a *app) processSignalCommand() *cobra.Command {
	command := &cobra.Command{Use: "signal ID PROCESS", Short: "Send a command a signal", Args: cobra.ExactArgs(2)}
	number := signalFlag(syscall.SIGTERM)
	command.Flags().VarP(&number, "signal", "s", "its name or number; KILL ends every process that the command started")
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, args []string) error {
		if err := sb.Signal(ctx, args[0], syscall.Signal(number)); err != nil {
			return err
		}
		return a.show(struct {
			Process string `json:"process"`
			Signal  int    `json:"signal"`
		}{args[0], int(number)})
	})
}
