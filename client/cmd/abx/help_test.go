package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var (
	// A call of abx ends where the shell takes over: at a pipe, a redirection, a comment or a closing bracket.
	exampleCall = regexp.MustCompile(`(?:^\s*|\$\(|\| )abx ((?:"[^"]*"|'[^']*'|[^"'|<>#)])*)`)
	exampleWord = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|[^\s"'])+`)
)

func eachCommand(parent *cobra.Command, visit func(*cobra.Command)) {
	visit(parent)
	for _, command := range parent.Commands() {
		eachCommand(command, visit)
	}
}

// checkCall parses an example as the program would, without running it.
func checkCall(call string) error {
	words := exampleWord.FindAllString(call, -1)
	for i, word := range words {
		words[i] = strings.Trim(word, `"'`)
	}
	command, rest, err := new(app).rootCommand().Find(words)
	if err != nil {
		return err
	}
	// The values are left unread, since some name files and variables of the reader's.
	if err := command.ParseFlags(nil); err != nil {
		return err
	}
	if err := command.Flags().ParseAll(rest, func(flag *pflag.Flag, _ string) error { flag.Changed = true; return nil }); err != nil {
		return err
	}
	if err := command.ValidateRequiredFlags(); err != nil {
		return err
	}
	return command.ValidateArgs(command.Flags().Args())
}

func TestEveryCommandHasAnExampleThatParses(t *testing.T) {
	if checkCall("create --offline") == nil || checkCall("extend $id") == nil {
		t.Fatal("a wrong example passes")
	}
	root := new(app).rootCommand()
	eachCommand(root, func(command *cobra.Command) {
		calls := 0
		for line := range strings.SplitSeq(strings.ReplaceAll(command.Example, "\\\n", " "), "\n") {
			for _, call := range exampleCall.FindAllStringSubmatch(line, -1) {
				if calls++; checkCall(call[1]) != nil {
					t.Errorf("%s: %s: %v", command.CommandPath(), line, checkCall(call[1]))
				}
			}
		}
		if calls == 0 && !command.Hidden {
			t.Errorf("%s has no example", command.CommandPath())
		}
	})
	for name := range examples {
		if command, _, err := root.Find(strings.Fields(name)); err != nil || command.CommandPath() != "abx "+name {
			t.Errorf("there is an example for %q, and no such command", name)
		}
	}
}

func TestHelpIsGroupedAndShowsEachFlagOnce(t *testing.T) {
	contains(t, abx(t, "--help"), "Run programs:\n  command ", "Set up:\n  config ")
	contains(t, abx(t, "create", "--help"), "Network:\n      --allow ", "Examples:\n  id=$(abx create)")
	eachCommand(new(app).rootCommand(), func(command *cobra.Command) {
		help := command.UsageString()
		command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			shown := regexp.MustCompile(`(?m)^  (-., |    )--`+flag.Name+`[ \[]`).FindAllString(help, -1)
			if len(shown) != 1 && !flag.Hidden {
				t.Errorf("%s shows --%s %d times", command.CommandPath(), flag.Name, len(shown))
			}
		})
	})
}
