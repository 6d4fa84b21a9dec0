package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

func (a *app) execCommand() *cobra.Command {
	var (
		dir, user  string
		env        = variables{pairs{}}
		envFiles   envFiles
		timeout    duration
		background bool
	)
	command := &cobra.Command{
		Use:   "exec ID -- CMD...",
		Short: "Run a command, and exit with its status",
		Long: "Run a command, and exit with its status. Several arguments run as they are, and a single one is a shell line.\n" +
			"A line of plain words is tried without a shell first. If its first word is no program, abx logs shows both tries.",
		Args: cobra.MinimumNArgs(2),
	}
	flags := command.Flags()
	flags.StringVar(&dir, "cwd", "", "the directory to run in")
	flags.StringVar(&user, "user", "", "the user to run as")
	flags.VarP(env, "env", "e", envUsage)
	envFiles.addTo(command)
	flags.VarP(&timeout, "timeout", "t", "kill it after this long")
	flags.BoolVar(&background, "background", false, "leave it running and print its id")
	flags.Bool("stream", false, "has no effect: output always streams")
	command.MarkFlagsMutuallyExclusive("background", "stream")
	command.MarkFlagsMutuallyExclusive("background", "timeout")

	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, args []string) (err error) {
		if err := envFiles.addBeneath(env.pairs); err != nil {
			return err
		}
		ctx, cancel := timeout.limit(ctx)
		defer cancel()
		for _, argv := range readings(args) {
			cmd := sb.Command(ctx, argv[0], argv[1:]...)
			cmd.Dir, cmd.User, cmd.Env = dir, user, env.entries()
			if background {
				err = a.detach(cmd)
			} else {
				cmd.Stdin = a.stdin
				err = a.follow(cmd)
			}
			if !errors.Is(err, contract.ErrProgramNotFound) {
				break
			}
		}
		return err
	})
}

// readings lists the ways to run the arguments, to be tried until one names a
// program. A plain line needs no shell, which a policy may not allow.
func readings(args []string) [][]string {
	if len(args) > 1 {
		return [][]string{args}
	}
	shells := [][]string{{"/bin/bash", "-c", args[0]}, {"/bin/sh", "-c", args[0]}}
	if words, _ := policy.SplitCommand(args[0]); len(words) > 0 && !strings.ContainsAny(args[0], "|&;<>()$`*?[{~#\\\n") {
		return append([][]string{words}, shells...)
	}
	return shells
}

func (a *app) detach(cmd *client.Cmd) error {
	// An open input lets `abx process attach --stdin` feed it later.
	if _, err := cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Detach(); err != nil {
		return err
	}
	return a.show(map[string]string{"id": cmd.ID()}, row(cmd.ID()))
}

// follow runs cmd to its end, passing on its output and its status.
func (a *app) follow(cmd *client.Cmd) error {
	var result heldResult
	defer result.stdout.close()
	defer result.stderr.close()
	cmd.Stdout, cmd.Stderr = a.stdout, a.stderr
	if a.json {
		cmd.Stdout, cmd.Stderr = &result.stdout, &result.stderr
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	status, err := a.statusOf(cmd.Wait())
	if err == nil && cmd.StillWriting() {
		a.note("abx: the output is incomplete: a process that the command left behind was still writing")
	}
	if a.json {
		result.exitCode, result.stillWriting = status, cmd.StillWriting()
		err = errors.Join(err, result.write(a.stdout))
	}
	if err != nil {
		return err
	}
	return exitStatus(status)
}

// statusOf separates a command's own failure, which is a status, from abx's.
func (a *app) statusOf(err error) (int, error) {
	exit, exited := errors.AsType[*client.ExitError](err)
	switch {
	case errors.Is(err, contract.ErrOutputDropped):
		a.note("abx: some earlier output was no longer retained")
		if !exited {
			return 0, nil
		}
	case err == nil:
		return 0, nil
	case !exited:
		return -1, err
	}
	if exit.Reason != "" {
		a.note("abx: %v", exit)
	}
	return exit.Code, nil
}
