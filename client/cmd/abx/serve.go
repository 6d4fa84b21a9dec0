package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	serveKeysVariable = "ABX_SERVE_API_KEYS"
	maxPoolSize       = 1000
	// shutdownGrace is for calls of the control plane. Streams are cut after it, and resume elsewhere.
	shutdownGrace = 10 * time.Second
)

type serveFlags struct {
	listen, keysFile, certificate, certificateKey string
	maxLifetime                                   duration
	config                                        serve.Config
}

func (a *app) serveCommand() *cobra.Command {
	f := serveFlags{maxLifetime: duration(24 * time.Hour)}
	command := &cobra.Command{
		Use:   "serve",
		Short: "Offer the provider's sandboxes as a service that E2B's SDKs use unchanged",
		Example: `  abx serve
  abx serve --listen :443 --domain sandboxes.example.com --tls-cert cert.pem --tls-key key.pem
  abx serve --pool base=8 --max-total-sandboxes 200
  abx serve --database postgres://abx@db.internal/abx`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if min(f.config.MaxSandboxes, f.config.CreatesPerMinute) < 1 || f.maxLifetime < duration(time.Minute) {
				return usageError(command, errors.New("the quotas must be 1 at least, and the lifetime a minute"))
			}
			if f.config.MaxVolumes < 1 || f.config.MaxVolumeMiB < 1 || f.config.MaxVolumeMiB > 1<<30 {
				return usageError(command, errors.New("--max-volumes must be 1 at least, and --max-volume-size from 1 MiB to 1024 TiB"))
			}
			if kept := f.config.KeepPaused; kept != 0 && (kept < time.Second || kept > provider.Forever) {
				return usageError(command, errors.New("--keep-paused must be from a second to 50 years"))
			}
			if f.config.MaxTotal < 0 {
				return usageError(command, errors.New("--max-total-sandboxes is negative"))
			}
			for name, count := range f.config.Pools {
				if count < 1 || count > maxPoolSize {
					return usageError(command, fmt.Errorf("--pool %s: the count must be from 1 to %d", name, maxPoolSize))
				}
			}
			for i, image := range f.config.Images {
				var err error
				if f.config.Images[i], err = serve.ImagePattern(image); err != nil {
					return usageError(command, fmt.Errorf("--allow-image %s: %w", image, err))
				}
			}
			return a.serve(command, f)
		},
	}
	flags := command.Flags()
	flags.StringVar(&f.listen, "listen", "127.0.0.1:3000", "the `address` to listen on")
	flags.StringVar(&f.keysFile, "keys-file", "", "a `file` with an API key on each line, beside those in "+serveKeysVariable)
	flags.StringVar(&f.certificate, "tls-cert", "", "a TLS certificate `file`")
	flags.StringVar(&f.certificateKey, "tls-key", "", "its key `file`")
	flags.StringVar(&f.config.Domain, "domain", "", "a domain whose subdomains lead here, for the host names of ports")
	flags.IntVar(&f.config.MaxSandboxes, "max-sandboxes", 100, "the most sandboxes that one team may have")
	flags.IntVar(&f.config.MaxTotal, "max-total-sandboxes", 0, "the most sandboxes of all teams together (default no cap)")
	flags.IntVar(&f.config.CreatesPerMinute, "creates-per-minute", 600, "how fast one team may create them")
	flags.Var(&f.maxLifetime, "max-timeout", "the longest lifetime that a caller may ask for")
	flags.IntVar(&f.config.MaxVolumes, "max-volumes", serve.DefaultMaxVolumes, "the most volumes that one team may have")
	f.config.MaxVolumeMiB = serve.DefaultMaxVolumeMiB
	flags.Var((*size)(&f.config.MaxVolumeMiB), "max-volume-size", "the most that one volume may hold"+sizeUsage)
	flags.Var((*duration)(&f.config.KeepPaused), "keep-paused", "end a sandbox that has been paused for this long (default never)")
	flags.Float64Var(&f.config.Resources.CPUs, "cpu", 0, "limit each sandbox's CPUs")
	flags.Var((*size)(&f.config.Resources.MemoryMiB), "memory", "limit each sandbox's memory"+sizeUsage)
	flags.Int64Var(&f.config.Resources.Processes, "processes", 0, "limit each sandbox's processes")
	flags.BoolVar(&f.config.AllowAddresses, "allow-addresses", false, "let callers' allow lists name addresses, which may be private ones")
	flags.StringVar(&f.config.DefaultTemplate, "default-template", "", "the installed `template`, or its directory, that callers get as \"base\"")
	flags.StringSliceVar(&f.config.Images, "allow-image", nil, "an `image` that templates may be built from, or a prefix that ends in /*; repeatable (default none)")
	flags.BoolVar(&f.config.AllowPrivateWebhooks, "allow-private-webhooks", false, "let webhooks lead to addresses that are not public")
	flags.StringToIntVar(&f.config.Pools, "pool", nil, "keep sandboxes of a template ready, as `TEMPLATE=COUNT`; repeatable")
	command.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	command.PersistentFlags().String(databaseFlag, "", "postgres://... or sqlite:FILE, or set "+databaseVariable+" (default SQLite under ABX_HOME)")
	command.AddCommand(a.serveKeysCommand(), a.serveTeamsCommand())
	return command
}

func (a *app) serve(command *cobra.Command, f serveFlags) (err error) {
	ctx := command.Context()
	if a.configErr != nil {
		return a.configErr
	}
	if err := a.config.CheckIsolation(); err != nil {
		return err
	}
	config := f.config
	config.Settings, config.MaxLifetime = a.config.Get, time.Duration(f.maxLifetime)
	config.Log = slog.New(slog.NewJSONHandler(a.stderr, &slog.HandlerOptions{Level: a.serveLogLevel()}))
	name := a.config.Get(contract.ConfigProvider)
	if name == "e2b" || name == "alicloud-express" {
		return contract.ErrFeatureNotSupported.Errorf("%s is such a service already", name).Suggest("Point the SDKs at it directly.")
	}
	if config.Provider, err = provider.Open(name, a.config.Get); err != nil {
		return err
	}
	if config.Keys, err = serveKeys(f.keysFile); err != nil {
		return err
	}
	if slices.ContainsFunc(config.Keys, func(key string) bool { return len(key) < strongKeyBytes }) {
		config.Log.Warn(fmt.Sprintf("a key has fewer than %d characters, and could be guessed", strongKeyBytes))
	}
	if err := a.giveDatabase(command, &config); err != nil {
		return err
	}
	defer config.Store.Close()
	stored, err := config.Store.Keys(ctx, "")
	if err != nil {
		return err
	}
	exports := map[string]string{}
	// A key that was made with an earlier run's key has ended with that run.
	lasts := func(key store.Key) bool { return key.CreatedBy == "" || !store.IsConfigured(key.TeamID) }
	if len(config.Keys) == 0 && !slices.ContainsFunc(stored, lasts) {
		config.Keys = []string{store.NewSecret()}
		exports["E2B_API_KEY"] = config.Keys[0]
		config.Log.Warn("made a key that lasts for this run; for one that lasts, run `abx serve keys create --team NAME`")
	}
	service, err := serve.New(ctx, config)
	if err != nil {
		return err
	}
	defer service.Close()

	web := &http.Server{
		Handler: service, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 10 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(config.Log.Handler(), slog.LevelDebug),
	}
	listener, err := net.Listen("tcp", f.listen)
	if err != nil {
		return contract.ErrNetwork.Errorf("%w", err).Suggest("Give --listen a free address.")
	}
	defer listener.Close()
	url, run := publicURL(listener.Addr().(*net.TCPAddr), f.listen, config.Domain, nil), func() error { return web.Serve(listener) }
	if f.certificate != "" {
		pair, err := tls.LoadX509KeyPair(f.certificate, f.certificateKey)
		if err != nil {
			return contract.ErrConfig.Errorf("the TLS certificate: %w", err)
		}
		web.TLSConfig = &tls.Config{Certificates: []tls.Certificate{pair}}
		url, run = publicURL(listener.Addr().(*net.TCPAddr), f.listen, config.Domain, pair.Leaf), func() error { return web.ServeTLS(listener, "", "") }
	}
	exports["E2B_API_URL"], exports["E2B_SANDBOX_URL"], exports["E2B_VOLUME_API_URL"] = url, url, url
	var lines [][]string
	for _, variable := range slices.Sorted(maps.Keys(exports)) {
		lines = append(lines, row("export "+variable+"="+exports[variable]))
	}
	if err := a.show(exports, lines...); err != nil {
		return err
	}

	config.Log.Info("serving", "dashboard", url+"/dashboard/")
	failed := make(chan error, 1)
	go func() { failed <- run() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	config.Log.Info("shutting down; the sandboxes live on")
	grace, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	_ = web.Shutdown(grace) // what is left after the grace is closed next
	return web.Close()
}

// serveLogLevel is INFO unless the user chose, since a service is expected to log its calls.
func (a *app) serveLogLevel() slog.Level {
	level := a.config.Value(contract.ConfigLogLevel)
	if level.Layer == config.Default {
		return slog.LevelInfo
	}
	return logLevels[level.Text]
}
