package main

import (
	"context"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// run is the whole program. It returns the exit status.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	return (&app{stdin: stdin, stdout: stdout, stderr: stderr}).run(ctx, args)
}

func (a *app) run(ctx context.Context, args []string) int {
	a.args = args
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetIn(a.stdin)
	root.SetErr(a.stderr)
	command, err := root.ExecuteContextC(ctx)
	if err != nil && !a.parsed {
		err = usageError(command, err)
	}
	return a.report(err)
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "abx",
		Short: "Create disposable Linux sandboxes and work in them",
		Example: `  id=$(abx create)
  abx exec $id -- uname -a
  abx kill $id`,
		Version:           contract.Version,
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: a.prepare,
	}
	flags := root.PersistentFlags()
	flags.BoolVarP(&a.json, "json", "j", false, "print JSON")
	flags.BoolVarP(&a.quiet, "quiet", "q", false, "print only results and errors")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "the same as --log-level DEBUG")
	flags.BoolVar(&a.ci, "ci", false, "the same as --quiet --json")
	flags.Bool("no-color", false, "has no effect: abx prints no colour")
	flags.String("log-level", "", "DEBUG, INFO, WARNING, ERROR or CRITICAL")
	flags.String("provider", "", "where sandboxes run")
	_ = root.RegisterFlagCompletionFunc("provider", cobra.FixedCompletions(provider.Names(), cobra.ShellCompDirectiveNoFileComp))

	root.AddCommand(a.sandboxCommands()...)
	sandbox := group("sandbox", "The commands on sandboxes, which also work without this word", a.sandboxCommands()...)
	root.AddCommand(sandbox, a.hostDoctorCommand())
	root.AddCommand(a.imageCommand(), a.volumeCommand(), a.providerCommand(), a.templateCommand(), a.deployCommand(), a.conformanceCommand(), a.configCommand(), a.mcpCommand(), a.serveCommand())
	root.AddCommand(&cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return a.show(map[string]string{"version": contract.Version}, row(contract.Version))
		},
	})
	root.SetOut(a.stdout) // the completion commands take their writer now
	root.InitDefaultCompletionCmd()
	addAliases(root)
	addExamples(root)
	groupCommands(root)
	groupCommands(sandbox)
	groupFlags(root)
	return root
}

// addAliases gives commands the names that people know from the shell and from Docker.
func addAliases(parent *cobra.Command) {
	aliases := map[string][]string{
		"list": {"ls"}, "kill": {"rm", "remove", "delete"}, "delete": {"rm", "remove"}, "rm": {"remove", "delete"}, "mv": {"move"},
	}
	for _, command := range parent.Commands() {
		command.Aliases = append(command.Aliases, aliases[command.Name()]...)
		addAliases(command)
	}
}

// sandboxCommands makes new commands on each call, since one can have only one parent.
func (a *app) sandboxCommands() []*cobra.Command {
	return slices.Concat(
		[]*cobra.Command{a.createCommand(), a.listCommand(), a.infoCommand(), a.logsCommand(), a.extendCommand(), a.killCommand()},
		[]*cobra.Command{a.pauseCommand(), a.resumeCommand(), a.snapshotCommand(), a.forkCommand(), a.networkCommand()},
		[]*cobra.Command{a.execCommand(), a.connectCommand(), a.processCommand(), a.forwardCommand()},
		[]*cobra.Command{a.uploadCommand(), a.downloadCommand(), a.copyCommand(), a.filesCommand(), a.diffCommand()},
		[]*cobra.Command{a.runCommand(), a.namedCommand(), a.systemCommand(), a.capabilitiesCommand()},
	)
}

// group is a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{
		Use: name, Short: short,
		// Without these, cobra answers a mistyped subcommand with the help and status 0.
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	parent.AddCommand(commands...)
	return parent
}
