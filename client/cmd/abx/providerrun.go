package main

import (
	"encoding/json"
	"slices"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/internal/plugin"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/manifest"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

func (a *app) providerDefaultCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "default [NAME]", Short: "Print the default provider, or choose it", Args: cobra.MaximumNArgs(1), ValidArgs: provider.Names(),
		Example: "  abx provider default microvm\n  abx provider default --unset",
	}
	unset := command.Flags().Bool("unset", false, "go back to this system's own default")
	return a.configured(command, func(_ *cobra.Command, args []string) error {
		switch {
		case *unset && len(args) > 0:
			return contract.ErrInvalidArgument.Errorf("give a name or --unset, and not both")
		case *unset:
			return a.store(contract.ConfigProvider, "")
		case len(args) == 0:
			name := a.config.Get(contract.ConfigProvider)
			return a.show(map[string]string{"default": name}, row(name))
		case !slices.Contains(provider.Names(), args[0]):
			_, err := provider.Open(args[0], a.config.Get) // which says what there is
			return err
		}
		return a.store(contract.ConfigProvider, args[0])
	})
}

func (a *app) pluginRunCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "run OPERATION", Short: "Run an operation that a plugin declares, and print its answer as JSON", Args: cobra.ExactArgs(1),
		Example: `  abx --provider my-cloud provider run health.check --input '{"deep": true}'`,
	}
	input := command.Flags().String("input", "{}", "its input, in `JSON`")
	yes := command.Flags().BoolP("yes", "y", false, "do not ask before one that deletes")
	return a.configured(command, func(command *cobra.Command, args []string) error {
		if !json.Valid([]byte(*input)) {
			return contract.ErrInvalidArgument.Errorf("--input is not JSON").Suggest(`Write it as in '{"name": "value"}'.`)
		}
		name := a.config.Get(contract.ConfigProvider)
		p, err := provider.Open(name, a.config.Get)
		if err != nil {
			return err
		}
		if installed, err := a.plugins().Find(name); err == nil {
			deletes := slices.ContainsFunc(installed.Manifest.Commands.Entries, func(c manifest.Command) bool { return c.ID == args[0] && c.Effect == "delete" })
			if err := a.confirm(*yes || !deletes, args[0]+" deletes something. Run it?"); err != nil {
				return err
			}
		}
		output, err := plugin.RunCommand(command.Context(), p, args[0], json.RawMessage(*input))
		if err != nil {
			return err
		}
		return a.showJSON(output)
	})
}
