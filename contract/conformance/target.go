// Package conformance proves that a server, an image, or a proxy in front of one keeps
// the Agent Sandbox contract. Call [Run] from a test, or [Check] from a program.
//
// The suite speaks raw HTTP and spells out every route and reply itself. It shares no
// code with the client, the server or their generator, so a mistake there cannot cancel
// itself out.
//
// It follows the target's /capabilities: an endpoint that is off must refuse, and the
// cases that need it are skipped and counted.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Level says how much of the contract is checked.
type Level string

// The levels.
const (
	// Base is the REST, SSE and WebSocket contract, which the Python server also keeps.
	Base Level = "base"
	// Full adds the Connect, gRPC and E2B faces, and the promises of abx-server.
	Full Level = "full"
)

// The reasons for which [Check] runs no case.
var (
	ErrInvalidTarget = errors.New("the target is described wrongly")
	ErrUnreachable   = errors.New("the target cannot be reached")
	ErrUnauthorized  = errors.New("the target refuses the token")
)

// Target is a server, and what to ask of it. Only URL is needed.
type Target struct {
	// URL is the server's base URL. It may have a gateway's prefix and query.
	URL string
	// Token is sent as a Bearer token and as X-Access-Token.
	Token string
	// Header goes with every request.
	Header http.Header
	// TerminalURL is the base URL of the terminal's WebSocket, with the scheme http or
	// https. Empty means URL. The Python server has it on port 9001.
	TerminalURL string
	// Dial, if not nil, makes the connections, whatever host the URLs name.
	Dial func(ctx context.Context) (net.Conn, error)

	// Dir is a directory on the target in which the suite may make its own. Empty means
	// where relative paths start, or else /home/user or /tmp.
	Dir string
	// PageURL is an HTML page that the target's browser may open. Without one, the case
	// that navigates is skipped.
	PageURL string
	// Agent is a runtime of the agents group that the suite may give some twenty short
	// turns, which cost what its model charges. Without one, those cases are skipped.
	Agent string
	// Smoke lists named commands that must succeed.
	Smoke []Smoke

	// Level is [Full] if empty.
	Level Level
	// Require names groups, such as "file_ops", in which a case must run for every endpoint.
	Require []string
	// KnownFailing names cases that are expected to fail. They still run, and one that
	// passes is a failure, so the list cannot go stale.
	KnownFailing []string
	// Only, if not nil, selects the cases by name.
	Only *regexp.Regexp
	// Timeout bounds each case. Zero means two minutes.
	Timeout time.Duration
	// Progress, if not nil, is told of each result as it comes.
	Progress func(Result)
}

// Smoke is a call of a named command.
type Smoke struct {
	Command string
	Args    map[string]any
	// Expect is nil for any result, a string that the result must contain, or a map whose
	// members the result must have.
	Expect any
}

func (t Target) validate() error {
	if t.Level != Base && t.Level != Full {
		return fmt.Errorf("%w: the level %q is neither base nor full", ErrInvalidTarget, t.Level)
	}
	for _, group := range t.Require {
		if !slices.Contains(groups, group) {
			return fmt.Errorf("%w: the group %q is not one of %s", ErrInvalidTarget, group, strings.Join(groups, ", "))
		}
	}
	return nil
}

// parseBase never quotes the URL, whose query may be a signature.
func parseBase(raw string) (*url.URL, error) {
	base, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" || base.User != nil {
		return nil, fmt.Errorf("%w: a URL must start with http:// or https:// and a host, without a user name", ErrInvalidTarget)
	}
	return base, nil
}

// address puts a path and a query under a base URL, whose own query keeps its bytes.
func address(base *url.URL, path, query string) string {
	query = strings.Trim(base.RawQuery+"&"+query, "&")
	if query != "" {
		query = "?" + query
	}
	return base.Scheme + "://" + base.Host + strings.TrimRight(base.EscapedPath(), "/") + path + query
}
