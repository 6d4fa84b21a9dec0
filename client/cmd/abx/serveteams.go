package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/contract"
)

func (a *app) serveKeysCommand() *cobra.Command {
	keys := group("keys", "Create, list and revoke the service's API keys", a.createKeyCommand(), a.listKeysCommand(), a.revokeKeyCommand())
	keys.Example = `  abx serve keys create --team red
  abx serve keys list`
	return keys
}

func (a *app) createKeyCommand() *cobra.Command {
	var teamName, name string
	command := a.onDatabase(&cobra.Command{
		Use: "create --team NAME", Short: "Make a key, and its team if that is new. The key is printed only this once", Args: cobra.NoArgs,
		Example: `  export E2B_API_KEY=$(abx serve keys create --team red --name laptop)`,
	}, func(ctx context.Context, db *store.Store, _ []string) error {
		team, err := db.EnsureTeam(ctx, teamName)
		if err != nil {
			return err
		}
		key, secret, err := db.CreateKey(ctx, team, strings.TrimSpace(name), "")
		if err != nil {
			return err
		}
		type made struct {
			store.Key
			Secret string `json:"key"`
		}
		return a.show(made{key, secret}, row(secret))
	})
	command.Flags().StringVar(&teamName, "team", "", "the `name` of the team that the key acts for")
	command.Flags().StringVar(&name, "name", "", "a `label` that says what the key is for")
	_ = command.MarkFlagRequired("team")
	return command
}

func (a *app) listKeysCommand() *cobra.Command {
	var teamName string
	command := a.onDatabase(&cobra.Command{
		Use: "list", Short: "List the stored keys that are not revoked", Args: cobra.NoArgs,
		Example: `  abx serve keys list --team red`,
	}, func(ctx context.Context, db *store.Store, _ []string) (err error) {
		var team store.Team
		if teamName != "" {
			if team, err = db.Team(ctx, teamName); err != nil {
				return err
			}
		}
		keys, err := db.Keys(ctx, team.ID)
		if err != nil {
			return err
		}
		rows := [][]string{row("ID", "TEAM", "NAME", "KEY", "CREATED", "BY", "LAST USED")}
		for _, key := range keys {
			used := "never"
			if !key.UsedAt.IsZero() {
				used = key.UsedAt.Local().Format(time.DateTime)
			}
			rows = append(rows, row(key.ID, key.TeamName, key.Name, store.KeyPrefix+"..."+key.Suffix,
				key.CreatedAt.Local().Format(time.DateTime), cmp.Or(key.CreatedBy, "operator"), used))
		}
		return a.show(keys, rows...)
	})
	command.Flags().StringVar(&teamName, "team", "", "only the keys of the team with this `name`")
	return command
}

func (a *app) revokeKeyCommand() *cobra.Command {
	return a.onDatabase(&cobra.Command{
		Use: "revoke ID|-", Short: "Revoke a key by its id, or with - the key on standard input", Args: cobra.ExactArgs(1),
		Long: "Within five seconds the key stops working, and so does every sandbox token that it was given. Its team keeps its sandboxes.",
		Example: `  abx serve keys revoke 0b7e5a52-6f0e-4c1d-9a53-0d6f1c2b7e41
  echo "$E2B_API_KEY" | abx serve keys revoke -`,
	}, func(ctx context.Context, db *store.Store, args []string) error {
		key, err := a.findKey(ctx, db, strings.ToLower(strings.TrimSpace(args[0])))
		if err != nil {
			return err
		}
		if key == nil {
			// The argument is not repeated, since it may be a key.
			return contract.ErrResourceNotFound.Errorf("there is no such key in the database, or it is revoked already").
				Suggest("Give an id from `abx serve keys list`, or - and the key on standard input. " +
					"To revoke a key of " + serveKeysVariable + " or --keys-file, take it out there and restart the service.")
		}
		if err := db.RevokeKey(ctx, key.TeamID, key.ID); err != nil {
			return err
		}
		return a.show(key, row(key.ID))
	})
}

func (a *app) findKey(ctx context.Context, db *store.Store, id string) (*store.Key, error) {
	if id != "-" {
		return db.KeyByID(ctx, strings.ToValidUTF8(id, "?"))
	}
	const maxInputBytes = 4 << 10
	input, err := io.ReadAll(io.LimitReader(a.stdin, maxInputBytes))
	if err != nil {
		return nil, err
	}
	keys, err := parseKeys("standard input", string(input))
	if err != nil {
		return nil, err
	}
	if len(keys) != 1 {
		return nil, contract.ErrInvalidArgument.Errorf("standard input holds %d keys", len(keys)).Suggest("Give it one.")
	}
	return db.KeyBySecret(ctx, keys[0].text)
}

func (a *app) serveTeamsCommand() *cobra.Command {
	list := a.onDatabase(&cobra.Command{
		Use: "list", Short: "List the teams and their own quotas", Args: cobra.NoArgs, Example: `  abx serve teams list`,
	}, func(ctx context.Context, db *store.Store, _ []string) error {
		teams, err := db.Teams(ctx)
		if err != nil {
			return err
		}
		return a.show(teams, teamRows(teams...)...)
	})
	teams := group("teams", "List the service's teams, and set their quotas", list, a.setTeamCommand())
	teams.Example = `  abx serve teams set red --max-sandboxes 500`
	return teams
}

func (a *app) setTeamCommand() *cobra.Command {
	var wanted store.Team
	command := &cobra.Command{
		Use: "set NAME", Short: "Give a team quotas of its own. They hold at once, on every copy", Args: cobra.ExactArgs(1),
		Example: `  abx serve teams set red --max-sandboxes 500 --creates-per-minute 3000
  abx serve teams set red --max-sandboxes 0   # back to the service's default`,
	}
	flags := command.Flags()
	flags.IntVar(&wanted.MaxSandboxes, "max-sandboxes", 0, "the most sandboxes that the team may have, or 0 for the service's default")
	flags.IntVar(&wanted.CreatesPerMinute, "creates-per-minute", 0, "how fast it may create them, or 0 for the service's default")
	command.MarkFlagsOneRequired("max-sandboxes", "creates-per-minute")
	return a.onDatabase(command, func(ctx context.Context, db *store.Store, args []string) error {
		if min(wanted.MaxSandboxes, wanted.CreatesPerMinute) < 0 {
			return usageError(command, errors.New("a quota is negative"))
		}
		team, err := db.Team(ctx, args[0])
		if err != nil {
			return err
		}
		if flags.Changed("max-sandboxes") {
			team.MaxSandboxes = wanted.MaxSandboxes
		}
		if flags.Changed("creates-per-minute") {
			team.CreatesPerMinute = wanted.CreatesPerMinute
		}
		if err := db.SetQuotas(ctx, team); err != nil {
			return err
		}
		return a.show(team, teamRows(team)...)
	})
}

func teamRows(teams ...store.Team) [][]string {
	quota := func(n int) string {
		if n == 0 {
			return "default"
		}
		return strconv.Itoa(n)
	}
	rows := [][]string{row("NAME", "ID", "SANDBOXES", "CREATES A MINUTE")}
	for _, team := range teams {
		rows = append(rows, row(team.Name, team.ID, quota(team.MaxSandboxes), quota(team.CreatesPerMinute)))
	}
	return rows
}
