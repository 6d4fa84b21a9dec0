package main

import (
	"encoding/json"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
)

func (a *app) logsCommand() *cobra.Command {
	var follow bool
	command := &cobra.Command{
		Use:   "logs ID",
		Short: "Show what a sandbox did, and why it ended",
		Long: `Show a sandbox's commands and cells with their status and duration, the files that calls
changed, refused connections, limits hit, and why it ended. On your own machine this works for a
day after the end. With --follow and --json, each event is one line of JSON.`,
		Example: `  id=$(abx create --no-network)
  abx exec $id -- curl https://example.com
  abx logs $id
  abx logs $id --follow --json | jq 'select(.kind == "exit")'`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeID,
		RunE: func(command *cobra.Command, args []string) error {
			c, err := a.client()
			switch {
			case err != nil:
				return err
			case follow:
				return a.printEvents(c.FollowEvents(command.Context(), args[0]))
			case !a.json:
				return a.printEvents(c.Events(command.Context(), args[0]))
			}
			events := []client.Event{}
			for event, err := range c.Events(command.Context(), args[0]) {
				if err != nil {
					return err
				}
				events = append(events, event)
			}
			return a.showJSON(events)
		},
	}
	command.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing new events until the sandbox ends")
	return command
}

// printEvents prints each event as it comes, on one line, so that no text can pass for another event.
func (a *app) printEvents(events iter.Seq2[client.Event, error]) error {
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	oneLine := strings.NewReplacer("\n", `\n`, "\r", `\r`, "\t", " ")
	for event, err := range events {
		switch {
		case err != nil:
		case a.json:
			err = encoder.Encode(event)
		default:
			_, err = fmt.Fprintf(a.stdout, "%s  %-7s  %s\n", event.Time.Local().Format(time.DateTime), event.Kind, printable(oneLine.Replace(event.Message)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
