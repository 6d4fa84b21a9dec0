package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

func (a *app) templateCommand() *cobra.Command {
	return group("template", "Make, build and find templates",
		a.initCommand(), a.checkCommand(), a.buildCommand(), a.pushCommand(), a.deployCommand(), a.installCommand(),
		a.templateCreateCommand(), a.searchCommand(), a.templatePruneCommand(),
		a.alsoInCloud(a.templateListCommand()), a.alsoInCloud(a.templateInfoCommand()), a.alsoInCloud(a.templateDeleteCommand()))
}

// configured finishes a command that needs the configuration.
func (a *app) configured(command *cobra.Command, run func(command *cobra.Command, args []string) error) *cobra.Command {
	command.RunE = func(command *cobra.Command, args []string) error {
		if a.configErr != nil {
			return a.configErr
		}
		return run(command, args)
	}
	return command
}

func (a *app) templates() catalog.Store { return catalog.Open(a.config.Get) }

func (a *app) profile() template.Profile {
	return template.ProfileOf(a.config.Get(contract.ConfigProvider), a.config.Get)
}

// loadTemplate also prints the template's warnings.
func (a *app) loadTemplate(path string) (*template.Template, error) {
	t, err := template.Load(path)
	if err != nil {
		return nil, err
	}
	for _, warning := range slices.Concat(t.Warnings, catalog.PolicyWarnings(t)) {
		a.note("warning: %s", warning)
	}
	for _, port := range a.profile().ReservedPorts {
		if slices.Contains(t.Ports, port) {
			a.note("warning: the provider has its own service on port %d", port)
		}
	}
	return t, nil
}

func (a *app) checkCommand() *cobra.Command {
	command := &cobra.Command{Use: "check [PATH]", Short: "Check a template's directory or YAML file", Args: cobra.MaximumNArgs(1)}
	return a.configured(command, func(command *cobra.Command, _ []string) error {
		t, err := a.loadTemplate(cmp.Or(command.Flags().Arg(0), "."))
		if err != nil {
			return err
		}
		return a.show(t, row(fmt.Sprintf("%s %s is valid", t.Name, t.Version)))
	})
}

func stateOf(entry catalog.Entry) string {
	switch {
	case entry.Problem != "":
		return "invalid"
	case entry.Pushed:
		return "deployed"
	case entry.Image != "":
		return "built"
	case entry.Path == "":
		return "built-in"
	}
	return "installed"
}

func (a *app) templateListCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "List the templates on this machine", Args: cobra.NoArgs}
	return a.configured(command, func(*cobra.Command, []string) error {
		var entries []catalog.Entry
		for _, name := range catalog.BuiltIn {
			entries = append(entries, catalog.Entry{Template: template.New(name)})
		}
		entries = append(entries, a.templates().List()...)
		rows := [][]string{row("NAME", "VERSION", "STATE", "DESCRIPTION")}
		for _, entry := range entries {
			rows = append(rows, row(entry.Template.Name, entry.Template.Version, stateOf(entry), cmp.Or(entry.Problem, entry.Template.Description)))
		}
		return a.show(entries, rows...)
	})
}

func (a *app) templateInfoCommand() *cobra.Command {
	command := &cobra.Command{Use: "info NAME", Short: "Describe a template", Args: cobra.ExactArgs(1)}
	return a.configured(command, func(_ *cobra.Command, args []string) error {
		entry, err := a.templates().Resolve(args[0])
		if err != nil {
			return err
		}
		t := entry.Template
		if entry.Path == "" && !slices.Contains(catalog.BuiltIn, t.Name) {
			return catalog.NotFound(t.Name)
		}
		rows := [][]string{
			row("name", t.Name), row("version", t.Version), row("state", stateOf(entry)), row("description", t.Description),
			row("author", t.Author), row("aliases", strings.Join(t.Aliases, " ")), row("capabilities", strings.Join(t.Capabilities, " ")),
			row("image", cmp.Or(entry.Image, t.Base)), row("layout", entry.Layout), row("user", t.User), row("workdir", t.Workdir), row("cpus", t.CPUs),
			row("memory (MiB)", t.MemoryMiB), row("start", t.StartCmd), row("ready", t.ReadyCmd), row("file", entry.Path),
		}
		return a.show(entry, slices.DeleteFunc(rows, func(cells []string) bool { return cells[1] == "" || cells[1] == "0" })...)
	})
}

func (a *app) templateDeleteCommand() *cobra.Command {
	command := &cobra.Command{Use: "delete NAME", Short: "Remove a template from this machine; its images stay", Args: cobra.ExactArgs(1)}
	yes := command.Flags().BoolP("yes", "y", false, "do not ask")
	return a.configured(command, func(_ *cobra.Command, args []string) error {
		if err := a.confirm(*yes, fmt.Sprintf("Remove the template %s?", args[0])); err != nil {
			return err
		}
		removed, err := a.templates().Delete(strings.TrimSpace(args[0]))
		if err != nil {
			return err
		}
		return a.show(removed, column(removed)...)
	})
}

func column(cells []string) (rows [][]string) {
	for _, cell := range cells {
		rows = append(rows, row(cell))
	}
	return rows
}
