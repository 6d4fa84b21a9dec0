package contract

import "slices"

// EndpointID names an endpoint in policies, capabilities and audit lines.
type EndpointID string

// Group is a set of endpoints that is switched as one.
type Group string

// Endpoint is a row of the endpoint table.
type Endpoint struct {
	ID      EndpointID
	Method  string // an HTTP method, or WS
	Path    string // parameters are in braces
	Group   Group
	Summary string
	// Scopes are all needed, unless a policy names others.
	Scopes []string
	// Public endpoints are served without credentials.
	Public bool
	// PathOp is what the endpoint does to its paths: read, write, delete or
	// exec. It is empty if the endpoint takes no path rules.
	PathOp       string
	RunsPrograms bool
	Streaming    bool
	// Limits are those that a policy may set beside max_request_bytes,
	// rate_per_minute and max_concurrency, which every endpoint takes.
	Limits []Limit
	// Params are the names of the params that a policy may set.
	Params []string
}

// Limit is a limit that a policy may set on an endpoint.
type Limit struct {
	Key     string
	Default float64 // 0 is unlimited
}

// Endpoints returns the endpoint table, by group. The caller must not change
// the slices in its rows.
func Endpoints() []Endpoint { return slices.Clone(endpoints) }

// LookupEndpoint returns the row of an endpoint.
func LookupEndpoint(id EndpointID) (Endpoint, bool) {
	for i := range endpoints {
		if endpoints[i].ID == id {
			return endpoints[i], true
		}
	}
	return Endpoint{}, false
}

// Groups returns every group, those without an endpoint too.
func Groups() []Group { return slices.Clone(groups) }

// OptIn reports whether the group is off until something turns it on.
func (g Group) OptIn() bool { return slices.Contains(optInGroups, g) }
