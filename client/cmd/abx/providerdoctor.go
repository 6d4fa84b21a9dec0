package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

// providerFacts is what can be said of a provider without asking its service.
type providerFacts struct {
	Name     string             `json:"name"`
	Default  bool               `json:"default"`
	Features []provider.Feature `json:"features"`
	Profile  template.Profile   `json:"image_profile"`
	// Problem is why its settings do not let it open.
	Problem string `json:"problem,omitempty"`
	// Plugin is nil for a provider that is built in.
	Plugin *pluginFacts `json:"plugin,omitempty"`
}

func (a *app) factsOf(name string) (providerFacts, error) {
	facts := providerFacts{
		Name: name, Default: name == a.config.Get(contract.ConfigProvider), Features: []provider.Feature{}, Profile: template.ProfileOf(name, a.config.Get),
	}
	if installed, err := a.plugins().Find(name); err == nil {
		facts.Plugin = factsOfPlugin(installed)
	}
	p, err := provider.Open(name, a.config.Get)
	if err != nil {
		facts.Problem = contract.AsError(err).Message
	} else {
		facts.Features = append(facts.Features, p.Features()...)
	}
	return facts, err
}

func (f providerFacts) summary() string {
	if f.Problem != "" {
		return "(not set up: " + f.Problem + ")"
	}
	if f.Plugin != nil {
		return "(plugin) " + strings.Trim(fmt.Sprint(f.Plugin.Consented.Features), "[]")
	}
	return strings.Trim(fmt.Sprint(f.Features), "[]")
}

func (a *app) providerListCommand() *cobra.Command {
	return a.configured(&cobra.Command{Use: "list", Short: "List the providers", Args: cobra.NoArgs}, func(*cobra.Command, []string) error {
		var all []providerFacts
		rows := [][]string{row("NAME", "DEFAULT", "FEATURES")}
		for _, name := range provider.Names() {
			facts, _ := a.factsOf(name) // its problem is in the table
			all, rows = append(all, facts), append(rows, row(name, map[bool]string{true: "yes"}[facts.Default], facts.summary()))
		}
		return a.show(all, rows...)
	})
}

func (a *app) providerInfoCommand() *cobra.Command {
	command := &cobra.Command{Use: "info [NAME]", Short: "Describe a provider", Args: cobra.MaximumNArgs(1), ValidArgs: provider.Names()}
	return a.configured(command, func(_ *cobra.Command, args []string) error {
		name := append(args, a.config.Get(contract.ConfigProvider))[0]
		facts, err := a.factsOf(name)
		if !slices.Contains(provider.Names(), name) {
			return err
		}
		rows := [][]string{row("name", name), row("default", facts.Default), row("features", facts.summary()), row("template workdir", facts.Profile.Workdir)}
		if facts.Profile.Base != "" {
			rows = append(rows, row("template base", facts.Profile.Base))
		}
		if facts.Plugin != nil {
			rows = append(rows, facts.Plugin.rows()...)
		}
		return a.show(facts, rows...)
	})
}

// finding is the outcome of one of the doctor's checks.
type finding struct {
	Provider string `json:"provider"`
	Check    string `json:"check"`
	verdict
}

func (a *app) doctorCommand() *cobra.Command {
	timeout := duration(2 * time.Minute)
	command := &cobra.Command{
		Use: "doctor [NAME...]", Short: "Say what works on this machine, and how to mend what does not", ValidArgs: provider.Names(),
		Long: `Say what works on this machine, and how to mend what does not.

The default provider, or each one that is named, is tried with a real sandbox, and a
failure there makes the status 1. Of the others only the settings are read.`,
	}
	command.Flags().Var(&timeout, "timeout", "how long one check may take")
	image := command.Flags().String("image", "", "try with this image, and not the provider's base")
	return a.configured(command, func(command *cobra.Command, named []string) error {
		tried, names := named, named
		if len(named) == 0 {
			tried, names = []string{a.config.Get(contract.ConfigProvider)}, provider.Names()
			if !slices.Contains(names, tried[0]) {
				names = append(names, tried[0])
			}
		}
		var findings []finding
		var failure error
		for _, name := range names {
			try := func(check string, do func(context.Context) error) bool {
				found := finding{name, check, judge(command.Context(), timeout, do)}
				findings = append(findings, found)
				return found.OK
			}
			if !a.examine(name, slices.Contains(tried, name), client.Spec{Image: *image}, try) && slices.Contains(tried, name) {
				failure = exitStatus(exitFailure)
			}
		}
		var rows [][]string
		for _, found := range findings {
			if found.OK && !slices.Contains(tried, found.Provider) {
				rows = append(rows, row(found.Provider, found.Check, "ok, but not tried: run `abx provider doctor "+found.Provider+"`"))
			} else if found.OK {
				rows = append(rows, row(found.Provider, found.Check, "ok"))
			} else {
				rows = append(rows, row(found.Provider, found.Check, "fails: "+found.Problem), row("", "", found.Remedy))
			}
		}
		if err := a.show(findings, rows...); err != nil {
			return err
		}
		return failure
	})
}

// examine reports whether a provider works. Its optional features do not count.
func (a *app) examine(name string, create bool, spec client.Spec, try func(check string, do func(context.Context) error) bool) bool {
	var p provider.Provider
	opens := try("settings", func(context.Context) (err error) {
		p, err = provider.Open(name, a.config.Get)
		return err
	})
	if !opens || !create {
		return opens
	}
	var warnings []string
	run := func(ctx context.Context) (err error) {
		warnings, err = a.trySandbox(ctx, p, spec)
		return err
	}
	if !try("create, run, kill", run) {
		return false
	}
	for _, warning := range warnings {
		try("this host", func(context.Context) error {
			return contract.ErrFeatureNotSupported.Errorf("%s", warning).Suggest("Sandboxes work all the same.")
		})
	}
	if spec.Resources = (client.Resources{CPUs: 1, MemoryMiB: 256}); spec.Check(p) == nil {
		try("CPU and memory limits", run)
	}
	return true
}
