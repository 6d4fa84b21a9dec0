package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

func (a *app) namedCommand() *cobra.Command {
	list := a.onSandbox(&cobra.Command{Use: "list ID", Short: "List the named commands"}, func(ctx context.Context, sb *client.Sandbox, _ []string) error {
		commands, err := sb.NamedCommands(ctx)
		if err != nil {
			return err
		}
		rows := [][]string{row("NAME", "ARGUMENTS", "DESCRIPTION")}
		for _, command := range commands {
			var args []string
			for _, arg := range command.GetArgs() {
				text := arg.GetName() + "=<" + arg.GetType() + ">"
				if !arg.GetRequired() {
					text = "[" + text + "]"
				}
				args = append(args, text)
			}
			rows = append(rows, row(command.GetName(), strings.Join(args, " "), command.GetDescription()))
		}
		return a.show(&abxv1.ListCommandsResponse{Commands: commands}, rows...)
	})
	return group("command", "List and run a template's named commands", list, a.runCommand())
}

func (a *app) runCommand() *cobra.Command {
	command := &cobra.Command{Use: "run ID NAME", Short: "Run a template's named command", Args: cobra.ExactArgs(2)}
	texts := command.Flags().StringArrayP("arg", "a", nil, "an argument, as `K=V`; repeat it for each item of a list")
	object := command.Flags().String("json-args", "{}", "the arguments as a JSON `object`")
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, args []string) error {
		var given map[string]json.RawMessage
		if err := json.Unmarshal([]byte(*object), &given); err != nil || given == nil {
			return usageError(command, fmt.Errorf("--json-args is no JSON object: %s", *object))
		}
		values := map[string][]string{}
		for _, text := range *texts {
			key, value, ok := strings.Cut(text, "=")
			if !ok {
				return usageError(command, fmt.Errorf("--arg %s is not K=V", text))
			}
			values[key] = append(values[key], value)
		}
		lists := listArguments(ctx, sb, args[0], len(values) > 0)
		for key, items := range values {
			// The server converts text to any type but a list. Text always marshals.
			if given[key], _ = json.Marshal(items[0]); len(items) > 1 || slices.Contains(lists, key) {
				given[key], _ = json.Marshal(items)
			}
		}

		var result json.RawMessage
		if err := sb.Call(ctx, args[0], given, &result); err != nil {
			return err
		}
		var text string
		if !a.json && len(result) > 0 && result[0] == '"' && json.Unmarshal(result, &text) == nil {
			_, err := fmt.Fprintln(a.stdout, text)
			return err
		}
		return a.showJSON(result)
	})
}

// listArguments names a command's arguments that take a list, as far as the server tells.
func listArguments(ctx context.Context, sb *client.Sandbox, name string, needed bool) (lists []string) {
	if !needed {
		return nil
	}
	commands, _ := sb.NamedCommands(ctx) // a policy may let a caller run commands but not list them
	for _, command := range commands {
		for _, arg := range command.GetArgs() {
			if command.GetName() == name && arg.GetType() == "string_array" {
				lists = append(lists, arg.GetName())
			}
		}
	}
	return lists
}
