package e2bapi

import (
	"cmp"
	"context"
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
	// Credentials go with every call.
	Credentials http.Header
	// Versioned says to try the routes under /v2 first, which only E2B's newer services have.
	Versioned bool
	// ListingLag is how long a new sandbox may be missing from the listing.
	ListingLag time.Duration
	// OwnMetadata are the keys that the cloud adds to a sandbox's metadata. They are not shown.
	OwnMetadata []string
	// PortsNeedToken says that the gateway demands the sandbox's token on every port.
	PortsNeedToken bool
	// Page fetches one page of the listing. next is empty for the first, and after the last.
	Page func(ctx context.Context, query url.Values, token string) (page []Sandbox, next string, err error)
	// Dialect says how to speak to an envd of a version.
	Dialect func(envdVersion string) provider.Dialect
	// EnvdUser is sent to an envd that needs to be told its user.
	EnvdUser string
}

// IsID reports whether text could be the id of a sandbox or a snapshot. The cloud chooses its
// ids, so the client package passes them on exactly as they are given.
func (p *Plane) IsID(text string) bool {
	const alphanumerics = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	// A snapshot that has a name goes by TEAM/NAME:TAG.
	const punctuation = "-_./:"
	return text != "" && !strings.Contains(punctuation, text[:1]) && strings.Trim(text, alphanumerics+punctuation) == ""
}

// Seconds rounds a lifetime up to whole seconds, which the protocol carries in 32 bits.
func Seconds(d time.Duration) *int64 {
	return new(int64(min(math.Ceil(d.Seconds()), math.MaxInt32)))
}

// Rules returns a network in the protocol's terms.
func Rules(network provider.Network) *Network {
	if network.Off {
		return &Network{AllowInternetAccess: new(false)}
	}
	rules := &Network{DenyOut: network.Deny, Rules: map[string][]Rule{}}
	if len(network.Allow) > 0 {
		rules.AllowOut, rules.DenyOut = network.Allow, []string{AllTraffic}
	}
	for _, rule := range network.RequestRules {
		rules.Rules[rule.Host] = append(rules.Rules[rule.Host], Rule{Transform{rule.Headers}})
	}
	return rules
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

// E2BPage is [Plane.Page] for E2B, and for the services that follow it.
func (p *Plane) E2BPage(ctx context.Context, query url.Values, token string) ([]Sandbox, string, error) {
	var page []Sandbox
	paged := PageCall("/v2/sandboxes", query, token, &page)
	// An older service lists its running sandboxes all at once.
	whole := PageCall("/sandboxes", url.Values{"metadata": query["metadata"]}, token, &page)
	header, err := p.Do(ctx, paged, whole)
	return page, header.Get(NextTokenHeader), err
}

// PageCall asks for one page of a listing.
func PageCall[T any](path string, query url.Values, token string, page *[]T) Call {
	if token != "" {
		query.Set("nextToken", token)
	}
	return Call{Method: http.MethodGet, Path: path, Query: query, Reply: page, NotFound: contract.ErrProvider}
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
			if err != nil {
				yield(provider.Info{}, err)
				return
			}
			if info, live := p.describe(sandbox); live && !yield(info, nil) {
				return
			}
		}
	}
}

func (p *Plane) describe(s Sandbox) (info provider.Info, live bool) {
	state, live := map[string]provider.State{
		"": provider.StateRunning, "running": provider.StateRunning, "snapshotting": provider.StateRunning, "creating": provider.StateCreating,
		"paused": provider.StatePaused, "pausing": provider.StatePaused, "resuming": provider.StatePaused,
	}[strings.ToLower(s.State)]
	metadata := Visible(s.Metadata)
	for _, key := range p.OwnMetadata {
		delete(metadata, key)
	}
	lifecycle := cmp.Or(s.Lifecycle, &Lifecycle{})
	return provider.Info{
		ID: s.SandboxID, State: state, Template: cmp.Or(s.Alias, s.TemplateID), Metadata: metadata, CreatedAt: s.StartedAt, Deadline: s.EndAt,
		Resources: provider.Resources{CPUs: s.CPUCount, MemoryMiB: s.MemoryMB, DiskMiB: s.DiskSizeMB},
		Lifecycle: provider.Lifecycle{PauseAtDeadline: lifecycle.OnTimeout == OnTimeoutPause, ResumeOnUse: lifecycle.AutoResume},
	}, live
}

// Path returns the route of a sandbox, or of a call on it.
func Path(id, call string) string { return "/sandboxes/" + url.PathEscape(id) + call }

// Connect finds a sandbox without resuming it.
func (p *Plane) Connect(ctx context.Context, id string) (*provider.Handle, error) {
	var sandbox Sandbox
	header, err := p.Do(ctx, Call{Method: http.MethodGet, Path: Path(id, ""), Reply: &sandbox})
	if err != nil {
		return nil, unknownID(id, err)
	}
	return p.Handle(sandbox, header)
}

// unknownID reads the error of a call whose only argument is an id. E2B answers 400 to an id
// that is not of its own form, and for the caller that is a sandbox which does not exist.
func unknownID(id string, err error) error {
	if errors.Is(err, contract.ErrInvalidArgument) {
		return contract.ErrSandboxNotFound.Errorf("there is no sandbox %q: %s", id, contract.AsError(err).Message)
	}
	return err
}

// Handle says how to reach a sandbox. header is that of the reply which described it.
func (p *Plane) Handle(s Sandbox, header http.Header) (*provider.Handle, error) {
	info, live := p.describe(s)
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
		if p.PortsNeedToken {
			route.Header.Set(accessTokenHeader, s.EnvdAccessToken)
		}
		return route
	}
	return &provider.Handle{Info: info, Token: s.EnvdAccessToken, Hosted: hosted}, nil
}
