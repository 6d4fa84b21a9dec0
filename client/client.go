package client

import (
	"cmp"
	"context"
	"iter"
	"log/slog"
	"strings"
	"sync"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/provider"
	_ "github.com/agent-sandbox-go/abx/client/provider/alicloud" // these three need no import by the user
	_ "github.com/agent-sandbox-go/abx/client/provider/e2b"
	_ "github.com/agent-sandbox-go/abx/client/provider/local"
	_ "github.com/agent-sandbox-go/abx/client/provider/microvm"
	"github.com/agent-sandbox-go/abx/contract"
)

type (
	// Error is the one coded error type.
	Error = contract.Error
	// Spec describes a sandbox to create. The zero value works.
	Spec = provider.Spec
	// Info describes a sandbox.
	Info = provider.Info
	// Resources are a sandbox's limits.
	Resources = provider.Resources
	// Lifecycle lets a sandbox pause at its deadline, and resume when it is used.
	Lifecycle = provider.Lifecycle
	// Mount shows a host directory inside a sandbox.
	Mount = provider.Mount
	// Network says what a sandbox may reach.
	Network = provider.Network
	// RequestRule sets headers in a sandbox's requests to a host.
	RequestRule = provider.RequestRule
	// Secret is a value that a sandbox can use but not read.
	Secret = provider.Secret
)

// Options configure a [Client]. The zero value is the user's configuration.
type Options struct {
	// Provider runs the sandboxes. Nil means the configured one, and the client
	// then also connects to the sandboxes of any other registered provider.
	Provider provider.Provider
	// Settings, if not nil, is asked for each configuration key before the
	// environment and the user's files are. It returns "" to leave a key to them.
	Settings provider.Settings
	// Warn is told, when a sandbox is created, of what may leave it less protected than
	// was meant: a rule of its policy that another endpoint gets around, or a key of its
	// template or of the configuration that is ignored. Nil logs to Logger, or to [slog.Default].
	Warn func(warning string)
	// Logger, if not nil, gets a line at the debug level as each call ends, with its duration,
	// its error, and the attributes that a [Tracer] gets.
	Logger *slog.Logger
	// Tracer, if not nil, is told of each call.
	Tracer Tracer
}

// Client creates and finds sandboxes. It is safe for concurrent use, and needs no closing.
type Client struct {
	settings provider.Settings
	// configuration is nil if the program brought its own provider, which the user's files do not configure.
	configuration *config.Config
	warn          func(string)
	logger        *slog.Logger
	tracer        Tracer
	// name is the provider that creates and lists. If it was chosen, it is the only one.
	name   string
	chosen bool

	mu        sync.Mutex
	providers map[string]provider.Provider
}

// New returns a client, or an error that names the setting which is wrong.
func New(options Options) (*Client, error) {
	configuration, err := config.Load(config.Sources{Override: options.Settings})
	if err != nil {
		return nil, err
	}
	name := configuration.Value(contract.ConfigProvider)
	c := &Client{settings: configuration.Get, name: name.Text, chosen: name.Layer == config.Override, providers: map[string]provider.Provider{}}
	if p := options.Provider; p != nil {
		c.name, c.chosen, c.providers[p.Name()] = p.Name(), true, p
	} else {
		c.configuration = configuration
	}
	c.logger, c.tracer = options.Logger, options.Tracer
	if c.warn = options.Warn; c.warn == nil {
		c.warn = func(warning string) { cmp.Or(c.logger, slog.Default()).Warn("abx: " + warning) }
	}
	return c, nil
}

// Create makes a sandbox with the user's configuration. See [Client.Create].
func Create(ctx context.Context, spec Spec) (*Sandbox, error) {
	c, err := New(Options{})
	if err != nil {
		return nil, err
	}
	return c.Create(ctx, spec)
}

// Connect finds a sandbox with the user's configuration. See [Client.Connect].
func Connect(ctx context.Context, id string) (*Sandbox, error) {
	c, err := New(Options{})
	if err != nil {
		return nil, err
	}
	return c.Connect(ctx, id)
}

// List yields sandboxes with the user's configuration. See [Client.List].
func List(ctx context.Context, filter Filter) iter.Seq2[Info, error] {
	c, err := New(Options{})
	if err != nil {
		return failed[Info](err)
	}
	return c.List(ctx, filter)
}

// Kill ends a sandbox with the user's configuration. See [Client.Kill].
func Kill(ctx context.Context, id string) error {
	c, err := New(Options{})
	if err != nil {
		return err
	}
	return c.Kill(ctx, id)
}

// Create makes a sandbox and returns when it is ready. If it fails, nothing is
// left. Asking for what the provider cannot enforce is [ErrFeatureNotSupported].
func (c *Client) Create(ctx context.Context, spec Spec) (_ *Sandbox, err error) {
	ctx, observed := c.observe(ctx, "Create")
	defer observed.end(&err)
	p, err := c.provider(c.name)
	if err != nil {
		return nil, err
	}
	if spec, err = c.complete(spec); err != nil {
		return nil, err
	}
	if err := spec.Check(p); err != nil {
		return nil, err
	}
	handle, err := p.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	observed.note(slog.String("sandbox", qualify(p, handle.Info.ID)))
	c.warnOf(handle.Info.Warnings)
	return c.sandbox(p, handle)
}

// Connect finds a sandbox by its id, which may lack the provider's name. An
// unknown, killed or expired one is [ErrSandboxNotFound].
func (c *Client) Connect(ctx context.Context, id string) (_ *Sandbox, err error) {
	ctx, observed := c.observe(ctx, "Connect", slog.String("sandbox", id))
	defer observed.end(&err)
	p, bare, err := c.locate(id)
	if err != nil {
		return nil, err
	}
	handle, err := p.Connect(ctx, bare)
	if err != nil {
		return nil, withEndReason(ctx, p, bare, err)
	}
	return c.sandbox(p, handle)
}

// Kill ends a sandbox by its id. An unknown one is [ErrSandboxNotFound].
func (c *Client) Kill(ctx context.Context, id string) (err error) {
	ctx, observed := c.observe(ctx, "Kill", slog.String("sandbox", id))
	defer observed.end(&err)
	p, bare, err := c.locate(id)
	if err != nil {
		return err
	}
	return p.Kill(ctx, bare)
}

// Filter selects sandboxes. The zero value selects all.
type Filter struct {
	State provider.State
	// Metadata must all be among a sandbox's.
	Metadata map[string]string
}

func (f Filter) selects(info Info) bool {
	for key, want := range f.Metadata {
		if got, ok := info.Metadata[key]; !ok || got != want {
			return false
		}
	}
	return f.State == "" || f.State == info.State
}

// List yields the provider's live sandboxes. An error is the last thing yielded.
func (c *Client) List(ctx context.Context, filter Filter) iter.Seq2[Info, error] {
	return observeLoop(ctx, c, "List", func(ctx context.Context) iter.Seq2[Info, error] { return c.list(ctx, filter) })
}

func (c *Client) list(ctx context.Context, filter Filter) iter.Seq2[Info, error] {
	p, err := c.provider(c.name)
	if err != nil {
		return failed[Info](err)
	}
	return func(yield func(Info, error) bool) {
		for info, err := range p.List(ctx) {
			if err != nil {
				yield(Info{}, err)
				return
			}
			if info.ID = qualify(p, info.ID); filter.selects(info) && !yield(info, nil) {
				return
			}
		}
	}
}

func failed[T any](err error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var zero T
		yield(zero, err)
	}
}

func (c *Client) provider(name string) (provider.Provider, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.providers[name] == nil {
		p, err := provider.Open(name, c.settings)
		if err != nil {
			return nil, err
		}
		c.providers[name] = p
	}
	return c.providers[name], nil
}

func qualify(p provider.Provider, bare string) string { return p.Name() + ":" + bare }

// cloudIDs is a provider whose ids a cloud chooses. They are passed on exactly as given.
type cloudIDs interface{ IsID(text string) bool }

// locate splits the id of a sandbox or a snapshot.
func (c *Client) locate(id string) (p provider.Provider, bare string, err error) {
	name, bare, qualified := strings.Cut(strings.TrimSpace(id), ":")
	if !qualified {
		name, bare = c.name, name
	}
	name = strings.ToLower(name)
	malformed := contract.ErrSandboxNotFound.Errorf("%q is no id: one is a provider's name, a colon, and letters, digits or hyphens", id)
	if bare == "" {
		return nil, "", malformed
	}
	if c.chosen && name != c.name {
		return nil, "", contract.ErrProviderMismatch.Errorf("%s does not belong to the provider %s", id, c.name)
	}
	if p, err = c.provider(name); err != nil {
		return nil, "", err
	}
	const alphanumerics = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	cloud, isCloud := p.(cloudIDs)
	switch {
	case isCloud && cloud.IsID(bare):
		return p, bare, nil
	case strings.Trim(bare, alphanumerics) == "":
		return p, strings.ToLower(bare), nil
	case strings.Trim(bare, alphanumerics+"-_") == "" && bare[0] != '-':
		return p, bare, nil
	}
	return nil, "", malformed
}
