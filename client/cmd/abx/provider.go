package main

import "github.com/spf13/cobra"

func (a *app) providerCommand() *cobra.Command {
	return group("provider", "The places where sandboxes run", a.providerListCommand(), a.providerInfoCommand(), a.doctorCommand(), a.setupCommand(),
		a.providerDefaultCommand(), a.pluginSearchCommand(), a.pluginInstallCommand(), a.pluginUpdateCommand(), a.pluginRemoveCommand(),
		a.pluginRunCommand(), a.providerTestCommand())
}
