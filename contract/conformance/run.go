package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"
)

// testCase is one check. Its name is a subject, a slash and a claim. A subject that is an
// endpoint's id makes the case count for that endpoint, which it must then call.
type testCase struct {
	name  string
	level Level
	run   func(*probe)
}

func (c testCase) subject() string {
	subject, _, _ := strings.Cut(c.name, "/")
	return subject
}

func fixedCases() []testCase {
	return slices.Concat(coreCases, commandCases, transferCases, fileCases, processCases, terminalCases,
		systemCases, devToolCases, browserCases, agentSessionCases, agentResponseCases, agentObjectCases(), rpcCases, e2bCases, promiseCases)
}

// capability is what the suite needs of an entry of /capabilities.
type capability struct {
	Method, Path, Group string
	Allowed, Enabled    bool
	Limits, Params      map[string]any
	Paths               struct {
		Allow     []string
		ReadOnly  bool `json:"read_only"`
		DenyCount int  `json:"deny_count"`
		Symlinks  string
	}
}

// restricted reports whether the policy has rules that may refuse a proper call.
func (c capability) restricted() bool {
	return len(c.Limits)+len(c.Params)+len(c.Paths.Allow)+c.Paths.DenyCount > 0 || c.Paths.ReadOnly || c.Paths.Symlinks == "never"
}

// suite is one run against one target.
type suite struct {
	Target
	base, terminalBase *url.URL
	transport          *http.Transport
	// id is in the name of all that the run makes.
	id string

	discovered struct {
		ServerVersion string `json:"server_version"`
		Identity      struct{ ID string }
		Policy        struct{ Configured bool }
		Endpoints     map[string]capability
	}
}

// Run runs the suite as subtests of t.
func Run(t *testing.T, target Target) {
	t.Helper()
	report, err := Check(t.Context(), target)
	if err != nil {
		t.Fatal(err)
	}
	for _, result := range report.Results {
		t.Run(result.Name, func(t *testing.T) {
			switch result.Status {
			case Failed:
				t.Error(result.Message)
			case Skipped:
				t.Skip(result.Message)
			case KnownFailure:
				t.Skip("known to fail: ", result.Message)
			}
		})
	}
	t.Log(report.Summary())
}

// Check runs the suite. A failed case is in the report, and is no error. If ctx ends,
// the case in progress is cleaned up and the error is the context's.
func Check(ctx context.Context, target Target) (*Report, error) {
	s, err := newSuite(target)
	if err != nil {
		return nil, err
	}
	defer s.transport.CloseIdleConnections()
	if err := s.discover(ctx); err != nil {
		return nil, err
	}
	cases := slices.Concat(fixedCases(), s.refusalCases(), s.smokeCases())
	for _, name := range s.KnownFailing {
		if !slices.ContainsFunc(cases, func(c testCase) bool { return c.name == name }) {
			return nil, fmt.Errorf("%w: %q is listed as failing, and no case has that name", ErrInvalidTarget, name)
		}
	}
	report := &Report{
		Version: reportVersion, Target: s.base.Scheme + "://" + s.base.Host + s.base.EscapedPath(),
		ServerVersion: s.discovered.ServerVersion, Level: s.Level,
	}
	ran := map[string]bool{}
	for _, c := range cases {
		if c.level == Full && s.Level == Base || s.Only != nil && !s.Only.MatchString(c.name) {
			continue
		}
		result := s.excuse(s.runCase(ctx, c))
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		ran[c.subject()] = ran[c.subject()] || result.Status != Skipped
		s.record(report, result)
	}
	if len(report.Results) == 0 {
		return nil, fmt.Errorf("%w: no case matches %q", ErrInvalidTarget, s.Only)
	}
	for _, group := range s.Require {
		s.record(report, s.require(group, ran))
	}
	return report, nil
}

func newSuite(target Target) (s *suite, err error) {
	target.Level, target.Timeout = cmp.Or(target.Level, Full), cmp.Or(target.Timeout, 2*time.Minute)
	s = &suite{Target: target, id: "abx-conformance-" + strings.ToLower(rand.Text()[:10])}
	if s.base, err = parseBase(target.URL); err != nil {
		return nil, err
	}
	if s.terminalBase, err = parseBase(cmp.Or(target.TerminalURL, target.URL)); err != nil {
		return nil, err
	}
	s.transport = s.newTransport()
	return s, target.validate()
}

func (s *suite) newTransport() *http.Transport {
	if s.Dial == nil {
		return &http.Transport{Proxy: http.ProxyFromEnvironment}
	}
	return &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return s.Dial(ctx) }}
}

// discover reads /capabilities. A malformed reply is left for that endpoint's cases to report.
func (s *suite) discover(ctx context.Context) error {
	var got *reply
	result := s.runCase(ctx, testCase{run: func(p *probe) { got = p.call("capabilities", nil) }})
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case got == nil:
		return fmt.Errorf("%w: %s", ErrUnreachable, result.Message)
	case got.status >= http.StatusBadGateway && got.status <= http.StatusGatewayTimeout:
		return fmt.Errorf("%w: its gateway answers %d", ErrUnreachable, got.status)
	case got.status == http.StatusUnauthorized:
		return ErrUnauthorized
	}
	_ = json.Unmarshal(got.body, &s.discovered)
	return nil
}

func (s *suite) runCase(ctx context.Context, c testCase) Result {
	began := time.Now()
	p := &probe{suite: s, called: map[string]bool{}}
	result := p.attempt(ctx, func() {
		_, isEndpoint := routes[c.subject()]
		if isEndpoint {
			p.need(c.subject())
		}
		if c.run(p); isEndpoint && !p.called[c.subject()] {
			p.fail("the case never called its endpoint")
		}
	})
	for _, undo := range slices.Backward(p.cleanups) {
		if undone := p.attempt(context.WithoutCancel(ctx), undo); undone.Status == Failed && result.Status != Failed {
			result = Result{Status: Failed, Message: "cleaning up: " + undone.Message}
		}
	}
	result.Name, result.Seconds = c.name, time.Since(began).Round(time.Millisecond).Seconds()
	for _, secret := range []string{s.Token, s.base.RawQuery} {
		if secret != "" {
			result.Message = strings.ReplaceAll(result.Message, secret, "(hidden)")
		}
	}
	return result
}

func (s *suite) excuse(result Result) Result {
	if slices.Contains(s.KnownFailing, result.Name) {
		switch result.Status {
		case Failed:
			result.Status = KnownFailure
		case Passed:
			result.Status, result.Message = Failed, "it passes, so take it off the list of known failures"
		}
	}
	return result
}

func (s *suite) require(group string, ran map[string]bool) Result {
	var idle []string
	members := 0
	for _, id := range slices.Sorted(maps.Keys(s.discovered.Endpoints)) {
		if routes[id].group == group {
			if members++; !ran[id] {
				idle = append(idle, id)
			}
		}
	}
	result := Result{Name: "require/" + group, Status: Failed}
	switch {
	case members == 0:
		result.Message = "the target has no endpoint of this group that the suite knows"
	case len(idle) > 0:
		result.Message = "no case ran for " + strings.Join(idle, ", ")
	default:
		result.Status = Passed
	}
	return result
}

func (s *suite) record(report *Report, result Result) {
	report.add(result)
	if s.Progress != nil {
		s.Progress(result)
	}
}
