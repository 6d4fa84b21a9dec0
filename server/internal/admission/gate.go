// Package admission is the one step that every call on every face passes:
// identity, policy, limits and audit. A face names the endpoint that a call
// amounts to, gets a [Call], and puts the call's arguments through its guards.
package admission

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/journal"
)

// Config is what a [Gate] needs.
type Config struct {
	Policy *policy.Policy
	// BaseDir bounds paths, unless the policy has a base_dir or a paths.allow.
	BaseDir string
	// Workdir is where relative paths start. It gives way to the boundary if
	// it is empty or lies outside.
	Workdir string
	// Path is the PATH that commands inherit.
	Path string
	// MaxUploadSize, unless 0, replaces the default max_bytes of the uploads and of download.
	MaxUploadSize int64
	// Audit receives the audit lines. Nil discards them.
	Audit io.Writer
	// Journal is told of the calls that hit a limit or that the policy refuses. It may be nil.
	Journal *journal.Journal
	// Resolve looks up a host for block_private_networks. Nil means the system's resolver.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
}

// Gate admits calls. It is safe for concurrent use.
type Gate struct {
	// RestoreWorkdir, if set before the first call, makes the work directory again if it has been removed.
	RestoreWorkdir func()

	config   Config
	usage    usage
	audit    auditLog
	declared map[contract.EndpointID]declaration
}

// declaration is an endpoint and its rule.
type declaration struct {
	endpoint contract.Endpoint
	rule     *policy.Rule
}

// New returns a gate.
func New(config Config) *Gate {
	config.BaseDir = filepath.Clean(cmp.Or(config.Policy.BaseDir, config.BaseDir))
	if config.Workdir == "" || !within(config.BaseDir, config.Workdir) {
		config.Workdir = config.BaseDir
	}
	if config.Resolve == nil {
		config.Resolve = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		}
	}
	return &Gate{config: config, audit: auditLog{out: config.Audit}, declared: map[contract.EndpointID]declaration{}}
}

// Declare adds an endpoint of a template's own. It must come before the first call.
func (g *Gate) Declare(endpoint contract.Endpoint) {
	g.declared[endpoint.ID] = declaration{endpoint, g.config.Policy.RuleFor(endpoint)}
}

func (g *Gate) lookup(id contract.EndpointID) (_ declaration, known bool) {
	if endpoint, builtIn := contract.LookupEndpoint(id); builtIn {
		return declaration{endpoint, g.config.Policy.Rule(id)}, true
	}
	own, known := g.declared[id]
	return own, known
}

// Policy returns the policy that the gate enforces.
func (g *Gate) Policy() *policy.Policy { return g.config.Policy }

// Workdir returns where relative paths start.
func (g *Gate) Workdir() string { return g.config.Workdir }

// Authenticate finds out who sent a request.
func (g *Gate) Authenticate(header http.Header) (policy.Identity, error) {
	var presented []string
	for _, value := range header.Values("Authorization") {
		if scheme, secret, _ := strings.Cut(strings.TrimSpace(value), " "); strings.EqualFold(scheme, "Bearer") && secret != "" {
			presented = append(presented, strings.TrimSpace(secret))
		}
	}
	accessTokens := header.Values("X-Access-Token")
	for _, secret := range accessTokens {
		if secret != accessTokens[0] {
			return policy.Identity{}, contract.ErrAmbiguousCredentials.Errorf("the request has two different X-Access-Token headers")
		}
	}
	if len(accessTokens) > 0 && accessTokens[0] != "" {
		presented = append(presented, accessTokens[0])
	}
	return g.config.Policy.Authenticate(presented...)
}

// Enter authenticates a request, unless its endpoint is public, and admits it.
// method is for the audit line.
func (g *Gate) Enter(header http.Header, id contract.EndpointID, method string) (*Call, error) {
	var identity policy.Identity
	if found, _ := g.lookup(id); !found.endpoint.Public {
		var err error
		if identity, err = g.Authenticate(header); err != nil {
			g.Refuse(id, method, err)
			return nil, err
		}
	}
	return g.Admit(identity, id, method)
}

// Refuse writes the audit line of a request whose sender could not be authenticated.
func (g *Gate) Refuse(id contract.EndpointID, method string, err error) {
	found, _ := g.lookup(id)
	g.audit.write(g.config.Policy.Audit, &Call{Endpoint: found.endpoint, method: method}, err)
}

// Admit lets a call in if its endpoint is on, the caller has the scopes, and
// the rate and concurrency limits leave room. The caller must [Call.Finish] it.
func (g *Gate) Admit(identity policy.Identity, id contract.EndpointID, method string) (*Call, error) {
	call, err := g.call(identity, id)
	call.method = method
	if err == nil {
		call.release, err = g.usage.take(identity.ID, id, call.Rule)
	}
	if err != nil {
		err = call.label(err)
		g.audit.write(g.config.Policy.Audit, call, err)
		g.config.Journal.Failed(id, err)
		return nil, err
	}
	return call, nil
}

// Check tells whether a call would pass with these paths, without counting it.
// An empty op means the endpoint's own. An unknown id is contract.ErrRouteNotFound.
func (g *Gate) Check(identity policy.Identity, id contract.EndpointID, op Op, paths ...string) error {
	call, err := g.call(identity, id)
	for i := 0; err == nil && i < len(paths); i++ {
		_, err = call.Path(cmp.Or(op, Op(call.Endpoint.PathOp), Read), paths[i])
	}
	return call.label(err)
}

// call returns a Call even with an error, for the audit line.
func (g *Gate) call(identity policy.Identity, id contract.EndpointID) (*Call, error) {
	found, known := g.lookup(id)
	call := &Call{Identity: identity, Endpoint: found.endpoint, Rule: found.rule, gate: g}
	if !known {
		return call, contract.ErrRouteNotFound.Errorf("there is no endpoint %q", id)
	}
	if !call.Rule.Enabled {
		err := contract.ErrEndpointDisabled.Errorf("the endpoint %s is turned off by %s", id, call.Rule.DisabledBy)
		err.Rule = call.Rule.DisabledBy
		return call, err
	}
	if scope := identity.Missing(call.Rule.Scopes); scope != "" {
		err := contract.ErrMissingScope.Errorf("%s needs the scope %s, which %q lacks", id, scope, identity.ID)
		err.Scope, err.Identity = scope, identity.ID
		return call, err
	}
	return call, nil
}
