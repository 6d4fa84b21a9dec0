package egress

import (
	"bufio"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

const (
	maxRequestRules   = 100
	maxRuleHeaders    = 32
	maxRuleHeaderSize = 8 << 10
)

// framingHeaders say where a request goes and where it ends, so no rule may set them.
var framingHeaders = []string{"Host", "Content-Length", "Transfer-Encoding", "Connection", "Upgrade", "Te", "Trailer", "Keep-Alive", "Proxy-Connection"}

// requestRule sets headers in the requests to some hosts.
type requestRule struct {
	hosts  patterns
	header http.Header
}

// AddRequestRules checks the rules and adds them, before r is in use. The proxy that gets r
// needs an authority, from [NewSecrets] or [NoSecrets].
func (r *Rules) AddRequestRules(given []*controlv1.RequestRule) error {
	if len(given) > maxRequestRules {
		return contract.ErrInvalidArgument.Errorf("there are %d request rules, and the limit is %d", len(given), maxRequestRules)
	}
	for _, rule := range given {
		hosts, err := parsePatterns([]string{rule.GetHost()})
		if err != nil {
			return err
		}
		if slices.ContainsFunc(hosts, func(p pattern) bool { return p.prefix.Bits() == 0 }) {
			return contract.ErrInvalidArgument.Errorf("a request rule cannot be for every host").Suggest("Name the hosts that may receive its headers.")
		}
		header, err := parseRuleHeaders(rule)
		if err != nil {
			return err
		}
		r.requests = append(r.requests, requestRule{hosts, header})
	}
	return nil
}

// parseRuleHeaders repeats no value in its errors, and no name that may be one.
func parseRuleHeaders(rule *controlv1.RequestRule) (http.Header, error) {
	invalid := contract.ErrInvalidArgument.Errorf
	if len(rule.GetHeaders()) > maxRuleHeaders {
		return nil, invalid("the rule for %s has %d headers, and the limit is %d", rule.GetHost(), len(rule.GetHeaders()), maxRuleHeaders)
	}
	header := http.Header{}
	for name, value := range rule.GetHeaders() {
		// A value read from a file often ends in a line break, which no header can hold.
		name, value = http.CanonicalHeaderKey(strings.TrimSpace(name)), strings.TrimSpace(value)
		switch {
		case len(name)+len(value) > maxRuleHeaderSize:
			return nil, invalid("a header of the rule for %s has more than %d bytes", rule.GetHost(), maxRuleHeaderSize)
		case !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			return nil, invalid("a header of the rule for %s has a character that HTTP does not allow there", rule.GetHost())
		case slices.Contains(framingHeaders, name):
			return nil, invalid("a request rule cannot set %s", name)
		case header[name] != nil:
			return nil, invalid("the rule for %s sets %s twice", rule.GetHost(), name)
		}
		header.Set(name, value)
	}
	return header, nil
}

// headersFor returns what the rules set in a request to a port of a host, or with anyPort to
// some port. It is nil if no rule is for it. Of two rules that set one header, the later wins.
func (r *Rules) headersFor(host string, port uint16) (header http.Header) {
	for _, rule := range r.requests {
		hosts := rule.hosts
		if port != anyPort {
			hosts = hosts.forPort(port)
		}
		if !hosts.matchHost(host).found() {
			continue
		}
		if header == nil {
			header = http.Header{}
		}
		maps.Copy(header, rule.header.Clone())
	}
	return header
}

// readsRequestsTo reports whether requests to a host are changed on their way.
func (p *Proxy) readsRequestsTo(host string, port uint16) bool {
	return len(p.secrets.boundTo(host, port)) > 0 || p.currentRules().headersFor(host, port) != nil
}

var requestLine = regexp.MustCompile(`^[A-Z]{3,16} /`)

// opensWithHTTP looks only at the bytes that have come already.
func opensWithHTTP(ahead *bufio.Reader) bool {
	first, _ := ahead.Peek(ahead.Buffered())
	return requestLine.Match(first)
}
