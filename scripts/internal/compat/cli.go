package compat

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/scripts/internal/repo"
)

// These match the help that cobra prints.
var (
	section     = regexp.MustCompile(`(?m)^(\S.*):\n((?:  .*\n)+)`)
	commandLine = regexp.MustCompile(`(?m)^  (\S+)`)
	flagLine    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)( \S+)?(?:  |$)`)
)

// CommandLine lists the commands and flags that an old build of a program has and a new one lacks.
// A flag that has begun or ceased to take a value counts as lacking.
func CommandLine(oldProgram, newProgram string) error {
	before, after := map[string]bool{}, map[string]bool{}
	if err := readHelp(oldProgram, nil, before); err != nil {
		return err
	}
	if err := readHelp(newProgram, nil, after); err != nil {
		return err
	}
	var breaks []error
	for _, usage := range slices.Sorted(maps.Keys(before)) {
		if !after[usage] {
			breaks = append(breaks, fmt.Errorf("%s: removed", usage))
		}
	}
	return errors.Join(breaks...)
}

// readHelp adds to usages a command, each spelling of its flags, and the commands below it.
func readHelp(program string, path []string, usages map[string]bool) error {
	help, err := repo.Output(exec.Command(program, slices.Concat(path, []string{"--help"})...))
	if err != nil {
		return err
	}
	command := strings.Join(slices.Concat([]string{filepath.Base(program)}, path), " ")
	beforeFlags, flags, _ := strings.Cut(help, "\nFlags:\n")
	if !flagLine.MatchString(flags) {
		return fmt.Errorf("cannot read the help of `%s`: it does not even list --help", command)
	}
	usages[command] = true
	for _, flag := range flagLine.FindAllStringSubmatch(flags, -1) {
		short, long, value := flag[1], flag[2], ""
		if flag[3] != "" {
			value = " VALUE"
		}
		usages[command+" "+long+value] = true
		if short != "" {
			usages[command+" "+short+value] = true
		}
	}
	for _, name := range listedCommands(beforeFlags) {
		if err := readHelp(program, slices.Concat(path, []string{name}), usages); err != nil {
			return err
		}
	}
	return nil
}

// listedCommands finds commands under any heading after the usage, since a long list is split into groups.
func listedCommands(help string) (names []string) {
	_, afterUsage, _ := strings.Cut(help, "Usage:\n")
	for _, found := range section.FindAllStringSubmatch(afterUsage, -1) {
		if title, lines := found[1], found[2]; title != "Aliases" && title != "Examples" {
			for _, line := range commandLine.FindAllStringSubmatch(lines, -1) {
				names = append(names, line[1])
			}
		}
	}
	return names
}
