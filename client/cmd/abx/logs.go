package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
)

func (a *app) logsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "logs ID",
		Short: "Show a sandbox's refused connections, and why it ended",
		Example: `  id=$(abx create --no-network)
  abx exec $id -- curl https://example.com
  abx logs $id`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeID,
		RunE: func(command *cobra.Command, args []string) error {
			c, err := a.client()
			if err != nil {
				return err
			}
			events := []client.Event{}
			var rows [][]string
			for event, err := range c.Events(command.Context(), args[0]) {
				if err != nil {
					return err
				}
				events = append(events, event)
				rows = append(rows, row(event.Time.Local().Format(time.DateTime), event.Kind, event.Message))
			}
			return a.show(events, rows...)
		},
	}
}
