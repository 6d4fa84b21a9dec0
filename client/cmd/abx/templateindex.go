package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

// indexFlags replace the configured index and token.
type indexFlags struct{ url, token string }

func (f *indexFlags) addTo(command *cobra.Command) {
	command.Flags().StringVar(&f.url, "index-url", "", "the index's URL or file")
	command.Flags().StringVar(&f.token, "token", "", "a token for the index and for GitHub (default $GITHUB_TOKEN, which only GitHub gets)")
}

func (f *indexFlags) over(index catalog.Index) catalog.Index {
	index.URL, index.Token = cmp.Or(f.url, index.URL), f.token
	return index
}

func (a *app) index() catalog.Index {
	get := a.config.Get
	return catalog.Index{URL: get(contract.ConfigTemplateIndexURL), Home: get(contract.ConfigHome), GitHubToken: get(contract.ConfigGitHubToken), Warn: a.note}
}

func (a *app) searchCommand() *cobra.Command {
	var index indexFlags
	command := &cobra.Command{Use: "search [QUERY]", Short: "Search the index of published templates", Args: cobra.MaximumNArgs(1)}
	index.addTo(command)
	tag := command.Flags().StringP("tag", "t", "", "show only templates with this tag")
	status := command.Flags().StringP("status", "s", "", "show only those that are "+strings.Join(catalog.Statuses, ", "))
	refresh := command.Flags().Bool("refresh", false, "fetch the index even if the copy is fresh")
	return a.configured(command, func(command *cobra.Command, _ []string) error {
		if *status = strings.ToLower(*status); *status != "" && !slices.Contains(catalog.Statuses, *status) {
			return usageError(command, fmt.Errorf("the status %q is not one of %s", *status, strings.Join(catalog.Statuses, ", ")))
		}
		listings, err := index.over(a.index()).Load(command.Context(), *refresh)
		if err != nil {
			return err
		}
		listings = slices.DeleteFunc(listings, func(l catalog.Listing) bool {
			tagged := *tag == "" || slices.ContainsFunc(l.Tags, func(t string) bool { return strings.EqualFold(t, *tag) })
			return !tagged || !l.Matches(command.Flags().Arg(0)) || *status != "" && l.Status != *status
		})
		rows := [][]string{row("NAME", "STATUS", "REPOSITORY", "DESCRIPTION")}
		for _, l := range listings {
			rows = append(rows, row(l.Name, l.Status, l.Repo, l.Description))
		}
		return a.show(listings, rows...)
	})
}

// fetchTemplate returns the directory of a path, a name in the index, or a repository.
func (a *app) fetchTemplate(ctx context.Context, ref string, index catalog.Index, store catalog.Store) (dir string, err error) {
	var source catalog.Source
	switch _, missing := os.Stat(ref); {
	case missing == nil || catalog.IsPath(ref):
		return ref, nil
	case strings.Contains(ref, "/"):
		source, err = catalog.ParseSource(ref)
	default:
		source, err = index.Find(ctx, strings.TrimSpace(ref))
	}
	if err != nil {
		return "", err
	}
	return store.Download(ctx, source, cmp.Or(index.Token, index.GitHubToken))
}

func (a *app) installCommand() *cobra.Command {
	var (
		build buildFlags
		index indexFlags
	)
	command := &cobra.Command{Use: "install REF", Short: "Download a template and build it", Args: cobra.ExactArgs(1),
		Long: "Download a template and build it. REF is a directory, a name in the index, or OWNER/REPO[//DIRECTORY][@REF] on GitHub."}
	build.addTo(command)
	index.addTo(command)
	downloadOnly := command.Flags().Bool("download-only", false, "do not build, and print the template's directory")
	into := command.Flags().String("dir", "", "download under this `directory`, and not among the installed templates")
	return a.configured(command, func(command *cobra.Command, args []string) error {
		if _, missing := os.Stat(args[0]); missing != nil && slices.Contains(catalog.BuiltIn, args[0]) {
			return a.show(catalog.Entry{Template: template.New(args[0])}, row(args[0]+" is built in"))
		}
		dir, err := a.fetchTemplate(command.Context(), args[0], index.over(a.index()), cmp.Or(catalog.Store(*into), a.templates()))
		if err != nil {
			return err
		}
		entry := catalog.Entry{Path: filepath.Join(dir, template.FileName)}
		// One that is only a file, and is in the store, works as it is.
		if stored := dir != args[0] && *into == ""; !*downloadOnly && (entry.NeedsBuild() || !stored || len(build.over.Aliases) > 0) {
			return a.buildTemplate(command.Context(), dir, build, nil)
		}
		if entry.Template, err = a.loadTemplate(dir); err != nil {
			return err
		}
		return a.show(entry, row(dir))
	})
}
