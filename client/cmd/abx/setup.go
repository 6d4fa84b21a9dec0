package main

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/internal/launch"
	"github.com/agent-sandbox-go/abx/contract"
)

func (a *app) setupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "setup",
		Short: "Build the Linux server that goes into containers",
		Args:  cobra.NoArgs,
	}
	architectures := command.Flags().StringSlice("arch", []string{runtime.GOARCH}, "the images' architectures")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if a.configErr != nil {
			return a.configErr
		}
		servers, rows := map[string]string{}, [][]string{}
		for _, arch := range *architectures {
			a.note("building abx-server for linux/%s", arch)
			path, err := launch.BuildServer(command.Context(), a.config.Get(contract.ConfigHome), arch)
			if err != nil {
				return err
			}
			servers[arch], rows = path, append(rows, row(path))
		}
		return a.show(servers, rows...)
	}
	return command
}
