package main

import (
	"context"
	"io"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/contract"
)

// app is what every command shares.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	args []string
	// mcpListening is set in the process that `mcp start --background` has started.
	mcpListening func(url string) error

	json, quiet, verbose, ci bool

	// parsed is set once the command line is known to be well formed.
	parsed bool
	config *config.Config
	// configErr is kept for the commands that need the configuration, so that `abx config` can still mend it.
	configErr error
	log       *slog.Logger
	warned    sync.Map
}

var logLevels = map[string]slog.Level{
	"DEBUG": slog.LevelDebug, "INFO": slog.LevelInfo, "WARNING": slog.LevelWarn, "ERROR": slog.LevelError, "CRITICAL": slog.LevelError + 4,
}

// prepare runs before every command.
func (a *app) prepare(command *cobra.Command, _ []string) error {
	if err := command.ValidateRequiredFlags(); err != nil {
		return err
	}
	if err := command.ValidateFlagGroups(); err != nil {
		return err
	}
	a.parsed = true
	a.json, a.quiet = a.json || a.ci, a.quiet || a.ci

	project, _ := filepath.Abs(".env") // without a working directory there is no such file
	a.config, a.configErr = config.Load(config.Sources{ProjectFile: project, Override: func(key string) string {
		if key == contract.ConfigLogLevel && a.verbose {
			return "DEBUG"
		}
		if key != contract.ConfigProvider && key != contract.ConfigLogLevel && key != contract.ConfigRegion && key != contract.ConfigTeamID {
			return ""
		}
		text, _ := command.Flags().GetString(strings.ReplaceAll(key, "_", "-")) // not every command has --region
		return text
	}})
	level := logLevels[a.config.Get(contract.ConfigLogLevel)]
	a.log = slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: level}))
	for _, warning := range a.config.Warnings {
		a.warn(warning)
	}
	return nil
}

// warn prints a warning once, however many sandboxes it applies to.
func (a *app) warn(warning string) {
	if _, repeated := a.warned.LoadOrStore(warning, true); !repeated && a.log.Enabled(context.Background(), slog.LevelWarn) {
		a.note("warning: %s", warning)
	}
}

func (a *app) client() (*client.Client, error) {
	if a.configErr != nil {
		return nil, a.configErr
	}
	provider := a.config.Value(contract.ConfigProvider)
	a.log.Debug("configured", "provider", provider.Text, "from", provider.Layer, "home", a.config.Get(contract.ConfigHome))
	return client.New(client.Options{Warn: a.warn, Settings: func(key string) string {
		// Only --provider rules out the ids of other providers.
		if key == contract.ConfigProvider && provider.Layer != config.Override {
			return ""
		}
		return a.config.Get(key)
	}})
}

// onSandbox finishes a command whose first argument is a sandbox's id. do gets the other arguments.
func (a *app) onSandbox(command *cobra.Command, do func(ctx context.Context, sb *client.Sandbox, args []string) error) *cobra.Command {
	if command.Args == nil {
		command.Args = cobra.ExactArgs(1)
	}
	command.ValidArgsFunction = a.completeID
	command.RunE = func(command *cobra.Command, args []string) error {
		return a.inSandbox(command.Context(), args[0], func(ctx context.Context, sb *client.Sandbox) error { return do(ctx, sb, args[1:]) })
	}
	return command
}

// inSandbox connects to a sandbox for as long as do runs.
func (a *app) inSandbox(ctx context.Context, id string, do func(context.Context, *client.Sandbox) error) error {
	c, err := a.client()
	if err != nil {
		return err
	}
	sb, err := c.Connect(ctx, id)
	if err != nil {
		return err
	}
	defer sb.Close()
	return do(ctx, sb)
}
