package egress

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
)

// paperWorld resolves from a table and records what would be dialled. It sends no packet.
type paperWorld struct {
	names            map[string]string
	upstream         *url.URL
	lookups, dialled []string
}

var errPaper = errors.New("nothing is there")

func (w *paperWorld) world() World {
	return World{
		Lookup: func(_ context.Context, name string) ([]netip.Addr, error) {
			w.lookups = append(w.lookups, name)
			var addrs []netip.Addr
			for text := range strings.FieldsSeq(w.names[name]) {
				addrs = append(addrs, netip.MustParseAddr(text))
			}
			if addrs == nil {
				return nil, errors.New("no such host")
			}
			return addrs, nil
		},
		Dial: func(_ context.Context, address string) (net.Conn, error) {
			w.dialled = append(w.dialled, address)
			return nil, errPaper
		},
		OwnAddrs: func() ([]net.Addr, error) {
			return []net.Addr{&net.IPNet{IP: net.ParseIP("203.0.113.9")}, &net.IPNet{IP: net.ParseIP("10.1.0.9")}}, nil
		},
		Upstream: func(*http.Request) (*url.URL, error) { return w.upstream, nil },
	}
}

func newPaperWorld() *paperWorld {
	return &paperWorld{names: map[string]string{
		"example.test": "203.0.113.1", "api.example.test": "203.0.113.2", "bad.example.test": "203.0.113.3",
		"notexample.test": "198.51.100.1", "corp.test": "10.1.2.3", "mixed.test": "192.168.0.1 203.0.113.4",
	}}
}

func mustRules(t testing.TB, allow, deny string) *Rules {
	t.Helper()
	rules, err := NewRules(false, strings.Fields(allow), strings.Fields(deny))
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func TestRules(t *testing.T) {
	for _, test := range []struct{ allow, deny, host, dials, refusal string }{
		{host: "example.test", dials: "203.0.113.1"},
		{host: "Example.TEST.", dials: "203.0.113.1"},
		{host: "2001:db8::1", dials: "2001:db8::1"},
		{host: "64:ff9b::cb00:7101", dials: "64:ff9b::cb00:7101"},
		{host: "mixed.test", dials: "203.0.113.4"},
		{host: "corp.test", refusal: "(10.1.2.3): the address is private (10.0.0.0/8)"},
		{host: "127.0.0.1", refusal: "loopback"},
		{host: "::1", refusal: "loopback"},
		{host: "::ffff:127.0.0.1", refusal: "loopback"},
		{host: "0.0.0.0", refusal: "reserved"},
		{host: "::", refusal: "reserved"},
		{host: "169.254.7.7", refusal: "link-local"},
		{host: "fe80::1%eth0", refusal: "link-local"},
		{host: "64:ff9b::a9fe:707", refusal: "link-local"},
		{host: "2002:a00:1::", refusal: "reserved"},
		{host: "100.64.0.1", refusal: "private"},
		{host: "172.31.255.255", refusal: "private"},
		{host: "fd00::1", refusal: "private"},
		{host: "239.1.1.1", refusal: "reserved"},
		{host: "203.0.113.9", refusal: "the host's own"},
		{host: "2130706433", refusal: "neither a domain nor an address"},
		{host: "0x7f.1", refusal: "neither a domain nor an address"},

		{allow: "example.test", host: "example.test", dials: "203.0.113.1"},
		{allow: "example.test", host: "api.example.test", refusal: "not on the sandbox's allow-list"},
		{allow: "example.test", host: "203.0.113.1", refusal: "not on the sandbox's allow-list"},
		{allow: "*.example.test", host: "api.example.test", dials: "203.0.113.2"},
		{allow: "*.example.test", host: "notexample.test", refusal: "allow-list"},
		{allow: "corp.test", host: "corp.test", refusal: "private"},
		{allow: "10.1.0.0/16", host: "corp.test", dials: "10.1.2.3"},
		{allow: "10.1.0.0/16", host: "example.test", refusal: "allow-list"},
		{allow: "10.1.0.0/16", host: "unknown.test", refusal: "allow-list"},
		{allow: "10.1.0.0/16", host: "10.1.0.9", refusal: "the host's own"},
		{allow: "10.1.0.9", host: "10.1.0.9", dials: "10.1.0.9"},
		{allow: "0.0.0.0/0", host: "10.1.2.3", refusal: "private"},
		{allow: "*", host: "corp.test", refusal: "private"},
		{allow: "* 10.0.0.0/8", host: "example.test", dials: "203.0.113.1"},

		{deny: "*.example.test", host: "api.example.test", refusal: `deny-list has "*.example.test"`},
		{deny: "203.0.113.0/24", host: "example.test", refusal: `deny-list has "203.0.113.0/24"`},
		{deny: "*", host: "example.test", refusal: `deny-list has "*"`},
		{allow: "*.example.test", deny: "bad.example.test", host: "bad.example.test", refusal: "deny-list"},
		{allow: "api.example.test", deny: "*.example.test", host: "api.example.test", dials: "203.0.113.2"},
		{allow: "example.test", deny: "0.0.0.0/0", host: "example.test", dials: "203.0.113.1"},
		{allow: "10.1.0.0/16", deny: "*", host: "corp.test", dials: "10.1.2.3"},
		{allow: "10.0.0.0/8", deny: "10.1.2.0/24", host: "corp.test", refusal: "deny-list"},

		// Each of these dials port 443.
		{allow: "example.test:443", host: "example.test", dials: "203.0.113.1"},
		{allow: "Example.Test.:443", host: "example.test", dials: "203.0.113.1"},
		{allow: "example.test:5432", host: "example.test", refusal: "not on the sandbox's allow-list"},
		{allow: "*.example.test:22 *:443", host: "example.test", dials: "203.0.113.1"},
		{allow: "*:22", host: "203.0.113.1", refusal: "allow-list"},
		{allow: "10.1.0.0/16:443", host: "10.1.2.3", dials: "10.1.2.3"},
		{allow: "corp.test 10.1.2.3:22", host: "corp.test", refusal: "private"},
		{allow: "[fd00::1]:443", host: "fd00::1", dials: "fd00::1"},
		{allow: "[fd00::/8]:22", host: "fd00::1", refusal: "allow-list"},
		{deny: "example.test:22", host: "example.test", dials: "203.0.113.1"},
		{deny: "example.test:443", host: "example.test", refusal: `deny-list has "example.test:443"`},
		{allow: "example.test", deny: "example.test:443", host: "example.test", refusal: "deny-list"},
		{allow: "example.test", deny: "*:443", host: "example.test", refusal: `deny-list has "*:443"`},
		{allow: "example.test", deny: "203.0.113.0/24:443", host: "example.test", refusal: "deny-list"},
		{allow: "example.test:443", deny: "*:443", host: "example.test", dials: "203.0.113.1"},
		{allow: "example.test:443", deny: "example.test", host: "example.test", dials: "203.0.113.1"},
		{allow: "*:443", deny: "example.test", host: "example.test", refusal: "deny-list"},
	} {
		paper := newPaperWorld()
		_, err := New(paper.world(), mustRules(t, test.allow, test.deny), nil).dial(t.Context(), "https", net.JoinHostPort(test.host, "443"))
		var want []string
		if test.dials != "" {
			want = []string{net.JoinHostPort(test.dials, "443")}
		}
		if _, refused := errors.AsType[*refusal](err); !slices.Equal(paper.dialled, want) || refused != (want == nil) || !strings.Contains(err.Error(), test.refusal) {
			t.Errorf("%+v: dialled %v: %v", test, paper.dialled, err)
		}
	}
}

func TestUnlistedNameIsNotLookedUp(t *testing.T) {
	for _, rules := range []*Rules{{off: true}, mustRules(t, "example.test", ""), mustRules(t, "corp.test 10.1.2.3", ""), mustRules(t, "", "0.0.0.0/0 ::/0")} {
		paper := newPaperWorld()
		if _, err := New(paper.world(), rules, nil).dial(t.Context(), "https", "stolen-data.attacker.test:443"); err == nil || paper.lookups != nil {
			t.Errorf("looked up %v: %v", paper.lookups, err)
		}
	}
}

func TestRulesHoldBeforeAnUpstreamProxy(t *testing.T) {
	for host, passes := range map[string]bool{"example.test": true, "only-upstream-knows.test": true, "corp.test": false, "mixed.test": false, "10.1.2.3": false} {
		paper := newPaperWorld()
		paper.upstream = &url.URL{Scheme: "http", Host: "proxy.test:8080"}
		_, err := New(paper.world(), &Rules{}, nil).dial(t.Context(), "https", host+":443")
		if slices.Equal(paper.dialled, []string{"proxy.test:8080"}) != passes || errors.Is(err, errPaper) != passes {
			t.Errorf("%s: dialled %v: %v", host, paper.dialled, err)
		}
	}
}

func TestMalformedRules(t *testing.T) {
	for _, entry := range []string{"", "https://example.test", "example.test:0", "example.test:", "example.test:https", "example.test:65536", "example.test:80-90", ":443", "[::1]", "[::1]:", "example.test/path", "10.0.0.0/33", "a.*.test", "10.0.0"} {
		if _, err := NewRules(false, []string{entry}, nil); !errors.Is(err, contract.ErrInvalidArgument) {
			t.Errorf("%q: %v", entry, err)
		}
	}
	if rules, err := NewRules(false, []string{" Example.Test\r"}, nil); err != nil || rules.checkLookup("example.test", 443) != nil {
		t.Errorf("an entry with stray spaces and capitals: %v", err)
	}
}

// No entry that names something else, and no spelling of a host, opens loopback.
func FuzzRules(f *testing.F) {
	f.Add("*.example.test", "a.example.test")
	f.Add("0.0.0.0/0", "::ffff:127.0.0.1")
	f.Fuzz(func(t *testing.T, entry, host string) {
		rules, err := NewRules(false, []string{entry}, nil)
		if err != nil || rules.allow[0].prefix.Addr().IsLoopback() {
			return
		}
		if rules.check(destination{host: publicnet.Canonical(host), addr: netip.MustParseAddr("127.0.0.1")}) == nil {
			t.Errorf("%q opens loopback as %q", entry, host)
		}
	})
}
