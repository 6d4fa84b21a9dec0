package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// helpSection is a heading in the help, with the names of the commands or flags that stand under it.
type helpSection struct{ title, names string }

func (s helpSection) has(name string) bool { return slices.Contains(strings.Fields(s.names), name) }

var commandSections = []helpSection{
	{"Sandboxes:", "create list info logs extend kill network system capabilities"},
	{"Run programs:", "exec connect process forward run command"},
	{"Files:", "upload download cp files diff"},
	{"Save and copy:", "pause resume snapshot fork volume"},
	{"Images and templates:", "image template deploy conformance"},
	{"Serve others:", "mcp serve"},
	{"Set up:", "doctor provider config"},
}

var flagSections = []helpSection{
	{"What it starts with:", "image template snapshot env env-file user workdir upload mount volume"},
	{"Network:", "no-network allow deny host-port secret"},
	{"Permissions:", "policy accounts nested"},
	{"Limits:", "cpu gpu memory processes disk-size creates-per-minute max-sandboxes max-total-sandboxes max-timeout max-volumes max-volume-size"},
	{"Time:", "timeout request-timeout pause-at-deadline resume-on-use keep-paused"},
	{"Build:", "builder build-arg dockerfile no-cache platform target"},
	{"Cloud:", "region team-id acr-namespace acr-registry acr-repo acree-instance-id envd-inject generation security-group-id send-login target-image vpc-id vswitch-id"},
}

// groupCommands puts the commands of parent under headings. Any that has none is an "additional command".
func groupCommands(parent *cobra.Command) {
	for _, section := range commandSections {
		for _, command := range parent.Commands() {
			if !section.has(command.Name()) {
				continue
			}
			if command.GroupID = section.title; !parent.ContainsGroup(section.title) {
				parent.AddGroup(&cobra.Group{ID: section.title, Title: section.title})
			}
		}
	}
}

// groupFlags makes the help of root, and of all under it, show a long list of flags under headings.
func groupFlags(root *cobra.Command) {
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), ".LocalFlags.FlagUsages", "flagsInSections .LocalFlags", 1))
}

func init() { cobra.AddTemplateFunc("flagsInSections", flagsInSections) }

func flagsInSections(flags *pflag.FlagSet) string {
	const longestPlainList = 15
	if strings.Count(flags.FlagUsages(), "\n") <= longestPlainList {
		return flags.FlagUsages()
	}
	// Index -1 stands for the flags that have no heading, which come first.
	usages := func(index int) string {
		var some pflag.FlagSet
		flags.VisitAll(func(flag *pflag.Flag) {
			if slices.IndexFunc(flagSections, func(s helpSection) bool { return s.has(flag.Name) }) == index {
				some.AddFlag(flag)
			}
		})
		return some.FlagUsages()
	}
	parts := []string{usages(-1)}
	for index, section := range flagSections {
		if lines := usages(index); lines != "" {
			parts = append(parts, section.title+"\n"+lines)
		}
	}
	return strings.Join(parts, "\n")
}
