package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// Main runs the program as abx-server, with its flags and subcommands, and exits.
// It must be called from the main goroutine.
//
// The program is then fit to be pid 1: it reaps orphans, and on SIGTERM or SIGINT
// ends what it has started. Its commands cannot read its environment or memory.
func (s *Server) Main() {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		fmt.Fprintln(os.Stderr, "cannot hide the server's tokens from its commands:", err)
		os.Exit(1)
	}
	// A log whose reader has gone must not end the server. Neither may a command that signals pid 1.
	survived := []os.Signal{syscall.SIGPIPE}
	if os.Getpid() == 1 {
		survived = append(survived, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGSEGV, syscall.SIGBUS,
			syscall.SIGFPE, syscall.SIGILL, syscall.SIGTRAP, syscall.SIGSYS, syscall.SIGSTKFLT)
	}
	signal.Notify(make(chan os.Signal, 1), survived...)
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	status := 0
	process.ReapWhile(func() { status = s.run(ctx, os.Args, os.Stdout, os.Stderr) })
	os.Exit(status)
}

// exitStatus ends the program with a status, and without a message.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprint("exit status ", int(e)) }

// run is Main without what concerns the whole process.
func (s *Server) run(ctx context.Context, argv []string, stdout, stderr io.Writer) int {
	root := s.serveCommand()
	root.Use, root.Short = filepath.Base(argv[0]), "The server that runs inside a sandbox. With no subcommand it serves."
	root.Version = contract.Version
	root.SilenceErrors, root.SilenceUsage, root.CompletionOptions.DisableDefaultCmd = true, true, true
	root.AddCommand(s.serveCommand(), healthcheckCommand(), s.checkConfigCommand(), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { cmd.Println(contract.Version) },
	})
	root.SetArgs(argv[1:])
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if status, quiet := errors.AsType[exitStatus](err); quiet || err == nil {
		return int(status)
	}
	fmt.Fprintf(stderr, "%s: %v\n", root.Use, err)
	return 1
}

func addPolicyFlags(cmd *cobra.Command) {
	cmd.Flags().String(policyKey, "", "policy `file`, in JSON or YAML")
	cmd.Flags().String(presetKey, "", "policy preset: default, transfer-only, locked, read-only or hardened")
	cmd.Flags().String(baseDirKey, "", "`directory` that bounds paths (default /home/user, or the working directory)")
}
