package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	databaseFlag = "database"
	// databaseVariable keeps a password out of the list of processes.
	databaseVariable = "ABX_SERVE_DATABASE"
)

// databaseOf returns the location of the service's database, and whether the user has named it.
func (a *app) databaseOf(command *cobra.Command) (location string, named bool) {
	flag := command.Flag(databaseFlag)
	if flag.Changed {
		return flag.Value.String(), true
	}
	if location := strings.TrimSpace(os.Getenv(databaseVariable)); location != "" {
		return location, true
	}
	return store.SQLitePrefix + filepath.Join(a.config.Get(contract.ConfigHome), "serve", "state.db"), false
}

// giveDatabase opens the service's store. With a read-only home and no database of its own,
// as in a Pod, the service still does all that needs only the provider.
func (a *app) giveDatabase(command *cobra.Command, config *serve.Config) (err error) {
	location, named := a.databaseOf(command)
	// These providers keep their sandboxes under ABX_HOME, so copies that share those share the file.
	config.Shared = named || slices.Contains([]string{"local", "microvm"}, config.Provider.Name())
	config.Store, err = store.Open(command.Context(), location)
	if named || !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.EROFS) {
		return err
	}
	config.Log.Warn("ABX_HOME is not writable, so there is no database: only configured keys work, and nothing but sandboxes and snapshots is kept")
	config.Shared, config.Volatile = false, true
	config.Store, err = store.OpenInMemory(command.Context())
	return err
}

// onDatabase finishes a command that works on the service's database, whether or not the service runs.
func (a *app) onDatabase(command *cobra.Command, do func(ctx context.Context, db *store.Store, args []string) error) *cobra.Command {
	command.RunE = func(command *cobra.Command, args []string) error {
		if a.configErr != nil {
			return a.configErr
		}
		location, _ := a.databaseOf(command)
		db, err := store.Open(command.Context(), location)
		if err != nil {
			return err
		}
		defer db.Close()
		return do(command.Context(), db, args)
	}
	return command
}
