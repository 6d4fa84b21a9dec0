package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const maxKeyBytes, maxValueBytes = 100, 64 << 10

type setting struct {
	Key      string       `json:"key"`
	Value    string       `json:"value"`
	Variable string       `json:"variable"`
	Layer    config.Layer `json:"layer"`
	File     string       `json:"file,omitempty"`
}

func settingOf(v config.Value) setting {
	if v.Key.Secret && v.Text != "" {
		v.Text = "********"
	}
	return setting{v.Key.Name, v.Text, v.Key.Variable, v.Layer, v.File}
}

func (a *app) configCommand() *cobra.Command {
	names := config.Names()
	keys := cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)
	list := func(*cobra.Command, []string) error {
		settings, rows := []setting{}, [][]string{row("KEY", "VALUE", "FROM", "VARIABLE")}
		for _, name := range names {
			s := settingOf(a.config.Value(name))
			settings, rows = append(settings, s), append(rows, row(name, s.Value, cmp.Or(s.File, string(s.Layer)), s.Variable))
		}
		return cmp.Or(a.show(settings, rows...), a.configErr)
	}
	command := group("config", "Show each setting and where it came from, or change one",
		&cobra.Command{Use: "list", Short: "Show each setting and where it came from", Args: cobra.NoArgs, RunE: list},
		&cobra.Command{
			Use: "get KEY", Short: "Show one setting", Args: cobra.ExactArgs(1), ValidArgsFunction: keys,
			RunE: func(_ *cobra.Command, args []string) error {
				if err := a.checkKey(args[0]); err != nil {
					return err
				}
				s := settingOf(a.config.Value(args[0]))
				return cmp.Or(a.configErr, a.show(s, row(s.Value)))
			},
		},
		&cobra.Command{
			Use: "set KEY [VALUE]", Short: "Store a setting. Without VALUE it is read from standard input, as suits a secret",
			Args: cobra.RangeArgs(1, 2), ValidArgsFunction: keys,
			RunE: func(_ *cobra.Command, args []string) error {
				if err := a.checkKey(args[0]); err != nil {
					return err
				}
				if len(args) == 2 {
					return a.store(args[0], args[1])
				}
				value, err := a.readValue(args[0])
				if err != nil {
					return err
				}
				return a.store(args[0], string(value))
			},
		},
		&cobra.Command{
			Use: "delete KEY", Short: "Remove a stored setting", Args: cobra.ExactArgs(1), ValidArgsFunction: keys,
			RunE: func(_ *cobra.Command, args []string) error { return a.store(args[0], "") },
		},
		a.configInitCommand(),
	)
	command.RunE = list
	return command
}

// checkKey refuses a key that nothing reads. That of an unknown provider passes, since another program may have it.
func (a *app) checkKey(key string) error {
	names := config.Names()
	if slices.Contains(names, key) {
		return nil
	}
	folded := strings.ToLower(key[:min(len(key), maxKeyBytes)])
	if owner, _, ok := strings.Cut(folded, "."); ok && !slices.Contains(provider.Names(), owner) && config.NearestProvider(owner) == "" {
		a.note("warning: abx has no provider named %q", owner)
		return nil
	}
	nearest := slices.MinFunc(names, func(x, y string) int {
		return levenshtein.ComputeDistance(folded, x) - levenshtein.ComputeDistance(folded, y)
	})
	return contract.ErrConfig.Errorf("there is no key %q; the nearest is %q", key, nearest).Suggest("List the keys with `abx config`.")
}

func (a *app) readValue(key string) ([]byte, error) {
	fd, ok := terminalOf(a.stdin)
	if !ok {
		return io.ReadAll(io.LimitReader(a.stdin, maxValueBytes))
	}
	fmt.Fprintf(a.stderr, "%s: ", key)
	defer fmt.Fprintln(a.stderr)
	return term.ReadPassword(fd)
}

// checkProvider refuses a misspelt name. An unknown one passes, since another program may have it.
func (a *app) checkProvider(value string) error {
	if name := strings.ToLower(strings.TrimSpace(value)); name != "" && !slices.Contains(provider.Names(), name) {
		if meant := config.NearestProvider(name); meant != "" {
			return contract.ErrConfig.Errorf("there is no provider %q; did you mean %q?", name, meant).Suggest("Run `abx config set provider " + meant + "`.")
		}
		a.note("warning: abx has no provider named %q, only %s", name, strings.Join(provider.Names(), ", "))
	}
	return nil
}

func (a *app) store(key, value string) error {
	if key == contract.ConfigProvider {
		if err := a.checkProvider(value); err != nil {
			return err
		}
	}
	file, err := a.write(key, value)
	if err != nil {
		return err
	}
	return a.show(map[string]string{"key": key, "file": file})
}

// write stores a setting, and warns if a stronger layer hides it.
func (a *app) write(key, value string) (file string, err error) {
	if file, err = a.config.Set(key, value); err != nil {
		return "", err
	}
	if before := a.config.Value(key); before.Layer == config.Environ || before.Layer == config.Dotenv && before.File != file {
		a.note("warning: %s wins over the stored value", before.Source())
	}
	return file, nil
}
