package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/store"
	_ "github.com/agent-sandbox-go/abx/client/plugins" // installed plugins are providers
	"github.com/agent-sandbox-go/abx/contract"
)

const indexVariable = "ABX_PROVIDER_REGISTRY"

func (a *app) plugins() store.Store { return store.At(a.config.Get(contract.ConfigHome)) }

// trustFlags are the ways to say in advance what a person would be asked.
type trustFlags struct {
	yes, allowUnpinned, allowInsecure bool
	ref, digest                       string
}

func (f *trustFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.BoolVarP(&f.yes, "yes", "y", false, "agree to what the plugin asks for")
	flags.StringVar(&f.ref, "ref", "", "the `commit`, tag or branch; only a full commit pins the source")
	flags.StringVar(&f.digest, "sha256", "", "pin the source to the files with this `digest`")
	flags.BoolVar(&f.allowUnpinned, "allow-unpinned", false, "with --yes, accept whatever a tag, a branch or an index has now")
	flags.BoolVar(&f.allowInsecure, "allow-insecure-transport", false, "allow http://, git:// and file://")
}

func (a *app) pluginInstallCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "install SOURCE", Short: "Install a provider plugin", Args: cobra.ExactArgs(1),
		Long: `Install a provider plugin from a directory, a git URL, OWNER/REPO on GitHub, or registry:ID.

A plugin runs with your rights. Nothing of it runs until it is first used.`,
		Example: `  abx provider install ./my-cloud
  abx provider install acme/plugins//my-cloud --ref 4f1c2ab9e0d5c3b7a1f2e8d9c0b1a2f3e4d5c6b7 --yes
  abx provider install registry:my-cloud --index ./index.json`,
	}
	var trust trustFlags
	var request store.Request
	trust.addTo(command)
	command.Flags().StringVar(&request.Subdir, "subdir", "", "the plugin's `directory` in the source")
	command.Flags().StringVar(&request.Index, "index", "", "the `URL` or path of the index (default $"+indexVariable+")")
	command.Flags().BoolVar(&request.Link, "link", false, "use a directory in its place and unchecked, while you write the plugin")
	force := command.Flags().Bool("force", false, "replace a plugin that has the same id")
	return a.configured(command, func(command *cobra.Command, args []string) error {
		request.Source, request.Index = args[0], cmp.Or(request.Index, os.Getenv(indexVariable))
		request.Ref, request.Digest, request.AllowInsecure = trust.ref, trust.digest, trust.allowInsecure
		installed, err := a.plugins().Install(command.Context(), request, func(fetched *store.Plugin, present *store.Receipt) error {
			if id := fetched.Receipt.ID; present != nil && !*force {
				return contract.ErrProviderConflict.Errorf("a plugin named %s is installed already", id).Suggest("Run `abx provider update " + id + "`, or add --force.")
			}
			return a.askConsent(fetched, trust)
		})
		if err != nil {
			return err
		}
		a.note("to try it: abx provider doctor %s", installed.Receipt.ID)
		return a.show(factsOfPlugin(installed), row(installed.Receipt.ID))
	})
}

// askConsent shows what a plugin asks for. A source that can move needs a person, or a flag of its own.
func (a *app) askConsent(fetched *store.Plugin, trust trustFlags) error {
	receipt := fetched.Receipt
	_, hasTerminal := terminalOf(a.stdin)
	asks := !trust.yes && hasTerminal && !a.json
	if asks || !a.quiet {
		for _, line := range append([][]string{row("plugin", receipt.ID)}, factsOfPlugin(fetched).rows()...) {
			fmt.Fprintf(a.stderr, "%-14s %s\n", line[0], printable(line[1]))
		}
	}
	switch {
	case asks:
		return a.confirm(false, "It will run with your rights. Install and trust it?")
	case receipt.Trust == store.Unpinned && !trust.allowUnpinned:
		pin := "--sha256 " + receipt.Digest
		if receipt.Source.Commit != "" {
			pin = "--ref " + receipt.Source.Commit
		}
		return contract.ErrPluginTrust.Errorf("the source of %s is not pinned, so it may have changed since you read it", receipt.ID).
			Suggest("Add --yes and " + pin + ", or --allow-unpinned.")
	case !trust.yes:
		return contract.ErrPluginTrust.Errorf("the plugin %s needs your consent, and there is no terminal on which to ask", receipt.ID)
	}
	return nil
}

// pluginUpdate is what `abx provider update` has found.
type pluginUpdate struct {
	ID      string `json:"id"`
	From    string `json:"from"`
	To      string `json:"to"`
	Changed bool   `json:"changed"`
	// AsksAnew says that what it runs, touches or is given has changed.
	AsksAnew bool `json:"asks_anew"`
}

func (a *app) pluginUpdateCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "update [ID...]", Short: "Fetch plugins again from their sources; with no id, all of them",
		Example: `  abx provider update --check
  abx provider update my-cloud --ref 9d1c2ab9e0d5c3b7a1f2e8d9c0b1a2f3e4d5c6b7`,
	}
	var trust trustFlags
	trust.addTo(command)
	onlyChecks := command.Flags().Bool("check", false, "say what would change, and change nothing")
	return a.configured(command, func(command *cobra.Command, ids []string) error {
		if trust.ref+trust.digest != "" && len(ids) != 1 {
			return contract.ErrInvalidArgument.Errorf("--ref and --sha256 are for one plugin").Suggest("Name it.")
		}
		if len(ids) == 0 {
			ids = a.plugins().IDs()
		}
		updates, rows := []pluginUpdate{}, [][]string{row("ID", "FROM", "TO", "CHANGE")}
		for _, id := range ids {
			u, err := a.updatePlugin(command.Context(), id, trust, *onlyChecks)
			if err != nil {
				return err
			}
			change := map[[2]bool]string{{false, false}: "none", {true, false}: "its files", {true, true}: "its files, and what it asks for"}[[2]bool{u.Changed, u.AsksAnew}]
			updates, rows = append(updates, u), append(rows, row(id, u.From, u.To, change))
		}
		return a.show(updates, rows...)
	})
}

func (a *app) updatePlugin(ctx context.Context, id string, trust trustFlags, onlyChecks bool) (u pluginUpdate, err error) {
	before, err := a.plugins().Receipt(id)
	if err != nil {
		return u, err
	}
	request := store.UpdateOf(before)
	request.Ref, request.Digest, request.AllowInsecure = cmp.Or(trust.ref, request.Ref), trust.digest, trust.allowInsecure
	const leftAsItIs = exitStatus(0)
	_, err = a.plugins().Install(ctx, request, func(fetched *store.Plugin, _ *store.Receipt) error {
		after := fetched.Receipt
		if after.ID != id {
			return contract.ErrPluginIntegrity.Errorf("the source of the plugin %s now has the plugin %s", id, after.ID).Suggest("Install that one, if you want it.")
		}
		u = pluginUpdate{ID: id, From: before.Release, To: after.Release, AsksAnew: !reflect.DeepEqual(before.Consented, after.Consented)}
		present, findErr := a.plugins().Find(id)
		if u.Changed = u.AsksAnew || after.Digest != before.Digest || findErr != nil || present.Verify() != nil; onlyChecks || !u.Changed {
			return leftAsItIs
		}
		return a.askConsent(fetched, trust)
	})
	if errors.Is(err, leftAsItIs) {
		return u, nil
	}
	return u, err
}

func (a *app) pluginRemoveCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "remove ID", Aliases: []string{"uninstall"}, Short: "Remove a plugin and its data", Args: cobra.ExactArgs(1),
		Example: "  abx provider remove my-cloud --purge",
	}
	yes := command.Flags().BoolP("yes", "y", false, "do not ask")
	purge := command.Flags().Bool("purge", false, "remove its stored settings too")
	return a.configured(command, func(command *cobra.Command, args []string) error {
		id := args[0]
		if !a.plugins().Has(id) {
			return a.plugins().Remove(command.Context(), id) // which says so
		}
		if err := a.confirm(*yes, "Remove the plugin "+id+", and the data that it has kept?"); err != nil {
			return err
		}
		// This comes first, while the manifest still says where each setting is stored.
		for key := range config.PluginKeys() {
			if *purge && strings.HasPrefix(key, id+".") && a.config.Get(key) != "" {
				if _, err := a.config.Set(key, ""); err != nil {
					return err
				}
			}
		}
		if err := a.plugins().Remove(command.Context(), id); err != nil {
			return err
		}
		// To fall back by itself could mean less isolation than was chosen.
		if a.config.Get(contract.ConfigProvider) == id {
			a.note("warning: %s is still the default provider; choose another with `abx provider default NAME`", id)
		}
		return nil
	})
}

func (a *app) pluginSearchCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "search [WORD]", Short: "List the plugins in an index", Args: cobra.MaximumNArgs(1),
		Example: "  abx provider search cube --index ./index.json",
	}
	index := command.Flags().String("index", "", "the `URL` or path of the index (default $"+indexVariable+")")
	allowInsecure := command.Flags().Bool("allow-insecure-transport", false, "allow http://")
	return a.configured(command, func(command *cobra.Command, args []string) error {
		listed, err := store.ReadIndex(command.Context(), strings.TrimSpace(cmp.Or(*index, os.Getenv(indexVariable))), *allowInsecure)
		if err != nil {
			return err
		}
		found, rows := []store.Listed{}, [][]string{row("SOURCE", "VERSION")}
		for _, entry := range listed {
			if strings.Contains(entry.ID, strings.ToLower(strings.Join(args, ""))) {
				found, rows = append(found, entry), append(rows, row("registry:"+entry.ID, entry.Version))
			}
		}
		return a.show(found, rows...)
	})
}
