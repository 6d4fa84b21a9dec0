package e2bapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// Plane is a control plane's client, with the calls that E2B and Alibaba Cloud have in common.
type Plane struct {
	ProviderName    string
	BaseURL, Domain string
	// GatewayURL, if set, leads to every sandbox, in place of a host name for each port.
	GatewayURL string
	HTTP       *http.Client
	Authorize  func(context.Context, http.Header) error
	// Refused is what a 401 means.
	Refused contract.ErrorKind
	// CreatePath is the route of a create.
	CreatePath string
	// Page fetches one page of the listing. next is empty for the first, and after the last.
	Page func(ctx context.Context, query url.Values, token string) (page []Sandbox, next string, err error)
	// Dialect says how to speak to an envd of a version.
	Dialect func(envdVersion string) provider.Dialect
	// EnvdUser is sent to an envd that needs to be told its user.
	EnvdUser string
}

// Seconds rounds a lifetime up to what the protocol carries.
func Seconds(d time.Duration) *int64 { return new(int64(math.Ceil(d.Seconds()))) }

// Rules returns a network in the protocol's terms.
func Rules(network provider.Network) *Network {
	if network.Off {
		return &Network{AllowInternetAccess: new(false)}
	}
	if len(network.Allow) > 0 {
		return &Network{AllowOut: network.Allow, DenyOut: []string{AllTraffic}}
	}
	return &Network{DenyOut: network.Deny}
}

// Create makes a sandbox. The protocol has no retry key, so one goes into the
// metadata, and after a lost reply the listing says whether the sandbox exists.
func (p *Plane) Create(ctx context.Context, spec provider.Spec) (handle *provider.Handle, err error) {
	key := cmp.Or(spec.RetryKey, rand.Text())
	body := NewSandbox{
		TemplateID: cmp.Or(spec.Snapshot, spec.Template, "base"), Timeout: Seconds(cmp.Or(spec.Lifetime, provider.DefaultLifetime)),
		Metadata: Visible(spec.Metadata), EnvVars: map[string]string{},
	}
	if len(body.Metadata) != len(spec.Metadata) {
		return nil, contract.ErrInvalidArgument.Errorf("metadata keys that begin with %q are reserved", ReservedPrefix)
	}
	maps.Copy(body.EnvVars, spec.Env)
	for name, value := range map[string]string{RetryKeyMetadata: key, UserMetadata: spec.User, WorkdirMetadata: spec.Workdir} {
		if value != "" {
			body.Metadata[name] = value
		}
	}
	if rules := Rules(spec.Network); len(rules.DenyOut) > 0 {
		body.Network = rules
	} else {
		body.AllowInternetAccess = rules.AllowInternetAccess
	}
	notFound := contract.ErrTemplateNotFound
	if spec.Snapshot != "" {
		notFound = contract.ErrResourceNotFound
	}

	mayExist := spec.RetryKey != ""
	err = retry(ctx, true, func() error {
		if mayExist {
			if handle, err = p.findByKey(ctx, key); handle != nil || err != nil {
				return err
			}
		}
		var made Sandbox
		header, err := p.attempt(ctx, Call{Method: http.MethodPost, Path: p.CreatePath, Body: body, Reply: &made, NotFound: notFound, Slow: true})
		if mayExist = mayExist || errors.Is(err, contract.ErrConnection); err == nil {
			handle, err = p.Handle(made, header)
		}
		return err
	})
	if err == nil && !handle.Hosted.Ours && spec.User+spec.Workdir != "" {
		err = contract.ErrFeatureNotSupported.Errorf("%s takes a sandbox's user and work directory from its template", p.ProviderName).
			Suggest("Set them in the template, or on each command.")
	}
	if err != nil && spec.RetryKey == "" && (mayExist || handle != nil) {
		p.discard(ctx, key, handle)
	}
	if err != nil {
		return nil, err
	}
	return handle, nil
}

// discard removes what a failed create may have made. If it cannot, the deadline does.
func (p *Plane) discard(ctx context.Context, key string, handle *provider.Handle) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if handle == nil {
		handle, _ = p.findByKey(ctx, key)
	}
	if handle != nil {
		_ = p.Kill(ctx, handle.Info.ID)
	}
}

func (p *Plane) findByKey(ctx context.Context, key string) (*provider.Handle, error) {
	for sandbox, err := range p.sandboxes(ctx, url.Values{"metadata": {EncodeMetadata(RetryKeyMetadata, key)}}) {
		if err != nil {
			return nil, err
		}
		if sandbox.Metadata[RetryKeyMetadata] == key {
			return p.Connect(ctx, sandbox.SandboxID)
		}
	}
	return nil, nil
}

// Pages yields the items of every page that fetch gives.
func Pages[T any](fetch func(token string) ([]T, string, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for token := ""; ; {
			page, next, err := fetch(token)
			if err != nil {
				var zero T
				yield(zero, err)
				return
			}
			for _, item := range page {
				if !yield(item, nil) {
					return
				}
			}
			if next == "" || next == token {
				return
			}
			token = next
		}
	}
}

func (p *Plane) sandboxes(ctx context.Context, filter url.Values) iter.Seq2[Sandbox, error] {
	return Pages(func(token string) ([]Sandbox, string, error) {
		query := url.Values{"limit": {strconv.Itoa(PageSize)}}
		maps.Copy(query, filter)
		return p.Page(ctx, query, token)
	})
}

// List yields the live sandboxes.
func (p *Plane) List(ctx context.Context) iter.Seq2[provider.Info, error] {
	return func(yield func(provider.Info, error) bool) {
		for sandbox, err := range p.sandboxes(ctx, nil) {
			if info, live := describe(sandbox); (live || err != nil) && !yield(info, err) {
				return
			}
		}
	}
}

func describe(s Sandbox) (info provider.Info, live bool) {
	state, live := map[string]provider.State{
		"": provider.StateRunning, "running": provider.StateRunning, "snapshotting": provider.StateRunning, "creating": provider.StateCreating,
		"paused": provider.StatePaused, "pausing": provider.StatePaused, "resuming": provider.StatePaused,
	}[strings.ToLower(s.State)]
	return provider.Info{
		ID: s.SandboxID, State: state, Template: cmp.Or(s.Alias, s.TemplateID), Metadata: Visible(s.Metadata), CreatedAt: s.StartedAt, Deadline: s.EndAt,
		Resources: provider.Resources{CPUs: s.CPUCount, MemoryMiB: s.MemoryMB, DiskMiB: s.DiskSizeMB},
	}, live
}

// Path returns the route of a sandbox, or of a call on it.
func Path(id, call string) string { return "/sandboxes/" + url.PathEscape(id) + call }

// Connect finds a sandbox without resuming it.
func (p *Plane) Connect(ctx context.Context, id string) (*provider.Handle, error) {
	var sandbox Sandbox
	header, err := p.Do(ctx, Call{Method: http.MethodGet, Path: Path(id, ""), Reply: &sandbox})
	if err != nil {
		return nil, err
	}
	return p.Handle(sandbox, header)
}

// Handle says how to reach a sandbox. header is that of the reply which described it.
func (p *Plane) Handle(s Sandbox, header http.Header) (*provider.Handle, error) {
	info, live := describe(s)
	if s.SandboxID == "" {
		return nil, contract.ErrProtocol.Errorf("the reply of %s names no sandbox", p.ProviderName).Suggest("Check the provider's base URL.")
	} else if !live {
		return nil, contract.ErrSandboxNotFound.Errorf("the sandbox %s is %s", s.SandboxID, s.State)
	}
	hosted := &provider.Hosted{Dialect: p.Dialect(s.EnvdVersion), Ours: header.Get(ServeHeader) != ""}
	gateway, domain := p.GatewayURL, cmp.Or(s.Domain, p.Domain)
	if hosted.Ours {
		gateway = cmp.Or(gateway, p.BaseURL)
	} else {
		hosted.User = p.EnvdUser
	}
	if gateway == "" && domain == "" && s.EnvdURL == "" {
		return nil, contract.ErrConfig.Errorf("%s has a base URL but no domain for its sandboxes", p.ProviderName).Suggest("Set the domain too.")
	}
	hosted.Port = func(port int) provider.Route {
		route := provider.Route{URL: gateway, Header: http.Header{SandboxHeader: {s.SandboxID}, PortHeader: {strconv.Itoa(port)}}}
		if port == provider.EnvdPort {
			route.URL = cmp.Or(route.URL, strings.TrimSuffix(s.EnvdURL, "/"))
		}
		route.URL = cmp.Or(route.URL, fmt.Sprintf("https://%d-%s.%s", port, s.SandboxID, domain))
		if s.TrafficAccessToken != "" {
			route.Header.Set(TrafficTokenHeader, s.TrafficAccessToken)
		}
		return route
	}
	return &provider.Handle{Info: info, Token: s.EnvdAccessToken, Hosted: hosted}, nil
}

// SetLifetime moves a sandbox's deadline.
func (p *Plane) SetLifetime(ctx context.Context, id string, lifetime time.Duration) error {
	_, err := p.Do(ctx, Call{Method: http.MethodPost, Path: Path(id, "/timeout"), Body: Timeout{Seconds(lifetime)}})
	return err
}

// Kill ends a sandbox.
func (p *Plane) Kill(ctx context.Context, id string) error {
	_, err := p.Do(ctx, Call{Method: http.MethodDelete, Path: Path(id, "")})
	return err
}

// Pause stops a sandbox, memory and all.
func (p *Plane) Pause(ctx context.Context, id string) error {
	_, err := p.Do(ctx, Call{Method: http.MethodPost, Path: Path(id, "/pause"), Body: map[string]bool{"memory": true}, Slow: true})
	if errors.Is(err, contract.ErrConflict) {
		return nil // it is paused already
	}
	return err
}

// Resume continues a sandbox, which then has five minutes at least.
func (p *Plane) Resume(ctx context.Context, id string) error {
	prefix := strings.TrimSuffix(p.CreatePath, "/sandboxes")
	_, err := p.Do(ctx, Call{Method: http.MethodPost, Path: prefix + Path(id, "/connect"), Body: Timeout{Seconds(provider.DefaultLifetime)}, Slow: true})
	return err
}
