package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/capture"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

// paperSandbox plays a program that looks names up and connects, in a world that sends no packet.
type paperSandbox struct {
	*paperWorld
	t        testing.TB
	proxy    *Proxy
	recorded []string
}

func newPaperSandbox(t testing.TB, rules *Rules, secrets *Secrets) *paperSandbox {
	s := &paperSandbox{paperWorld: newPaperWorld(), t: t}
	s.names["twin.test"], s.names["six.test"], s.names["local.test"] = "203.0.113.1", "2001:db8::1", "127.0.0.2"
	world := s.world()
	world.Records = s
	world.Refused = func(what string) { s.recorded = append(s.recorded, what) }
	s.proxy = New(world, rules, secrets)
	return s
}

func (s *paperSandbox) LookupTXT(_ context.Context, name string) ([]string, error) {
	s.lookups = append(s.lookups, name)
	return []string{strings.Repeat("t", 600)}, nil
}

func (s *paperSandbox) LookupMX(_ context.Context, name string) ([]*net.MX, error) {
	s.lookups = append(s.lookups, name)
	return []*net.MX{{Host: "mail.example.test.", Pref: 1}}, nil
}

func (s *paperSandbox) LookupSRV(_ context.Context, _, _, name string) (string, []*net.SRV, error) {
	s.lookups = append(s.lookups, name)
	return name, []*net.SRV{{Target: "db.example.test.", Port: 27017}}, nil
}

func newQuery(t testing.TB, name string, kind dnsmessage.Type) []byte {
	message := dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name + "."), Type: kind, Class: dnsmessage.ClassINET}}}
	encoded, err := message.Pack()
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func (s *paperSandbox) ask(name string, kind dnsmessage.Type) (reply dnsmessage.Message) {
	if err := reply.Unpack(s.proxy.Resolve(s.t.Context(), newQuery(s.t, name, kind))); err != nil {
		s.t.Fatal(err)
	}
	return reply
}

func (s *paperSandbox) addressOf(name string) netip.Addr {
	s.t.Helper()
	reply := s.ask(name, dnsmessage.TypeA)
	if len(reply.Answers) != 1 {
		s.t.Fatalf("%s: %v", name, reply.GoString())
	}
	return netip.AddrFrom4(reply.Answers[0].Body.(*dnsmessage.AResource).A)
}

// connect returns what was dialled, or "" for a refusal.
func (s *paperSandbox) connect(addr netip.Addr, port uint16) string {
	s.dialled = nil
	_, _ = s.proxy.Open(s.t.Context(), netip.AddrPortFrom(addr, port))
	return strings.Join(s.dialled, " ")
}

func TestRefusedNameIsNeverLookedUp(t *testing.T) {
	kinds := []dnsmessage.Type{
		dnsmessage.TypeA, dnsmessage.TypeAAAA, dnsmessage.TypeTXT, dnsmessage.TypeMX, dnsmessage.TypeSRV, dnsmessage.TypeNS, dnsmessage.TypeALL,
	}
	for _, rules := range []*Rules{
		{off: true}, mustRules(t, "example.test", ""), mustRules(t, "example.test:443 10.1.2.3", ""), mustRules(t, "10.0.0.0/8", ""),
		mustRules(t, "", "*.attacker.test"), mustRules(t, "", "*"), mustRules(t, "10.0.0.0/8", "*"),
		mustRules(t, "", "0.0.0.0/0"), mustRules(t, "", "0.0.0.0/0 ::/0"),
	} {
		s := newPaperSandbox(t, rules, nil)
		for _, kind := range kinds {
			if reply := s.ask("stolen-data.attacker.test", kind); reply.RCode != dnsmessage.RCodeNameError || s.lookups != nil {
				t.Errorf("%+v, %v: the answer is %v, after looking up %v", rules, kind, reply.RCode, s.lookups)
			}
		}
		if len(s.recorded) != len(kinds) || !strings.HasPrefix(s.recorded[0], "the lookup of stolen-data.attacker.test: ") {
			t.Errorf("%+v: recorded %q", rules, s.recorded)
		}
	}
}

func TestConnectionIsJudgedByTheNameThatWasResolved(t *testing.T) {
	s := newPaperSandbox(t, mustRules(t, "example.test:5432 twin.test:443", ""), nil)
	addr := netip.MustParseAddr("203.0.113.1")
	if s.connect(addr, 5432) != "" {
		t.Error("an address was dialled that no allowed name had led to")
	}
	if got := s.addressOf("Example.TEST"); got != addr {
		t.Fatalf("the sandbox was given %v", got)
	}
	if s.connect(addr, 5432) != "203.0.113.1:5432" || s.connect(addr, 443) != "" || s.connect(addr, 22) != "" {
		t.Error("the port of the entry was not kept to")
	}
	if last := s.recorded[len(s.recorded)-1]; last != "port 22 of example.test: it is not on the sandbox's allow-list" {
		t.Errorf("recorded %q", last)
	}
	s.addressOf("twin.test")
	if s.connect(addr, 5432) == "" || s.connect(addr, 443) == "" {
		t.Error("one of two names that share an address was forgotten")
	}
	s.proxy.SetRules(mustRules(t, "", "example.test twin.test"))
	if s.connect(addr, 443) != "" {
		t.Error("an address that was resolved earlier got around a new rule")
	}
}

func TestClosedAddressesAreRefusedWithoutTheProxyToo(t *testing.T) {
	s := newPaperSandbox(t, &Rules{}, nil)
	for _, addr := range []string{"10.1.2.3", "169.254.7.7", "192.168.0.1", "100.64.0.1", "203.0.113.9", "198.19.0.7", "198.18.0.53", "127.0.0.1", "127.0.0.2"} {
		if dialled := s.connect(netip.MustParseAddr(addr), 80); dialled != "" {
			t.Errorf("%s was dialled", dialled)
		}
	}
	if reply := s.ask("corp.test", dnsmessage.TypeA); reply.RCode != dnsmessage.RCodeNameError {
		t.Errorf("a private address was given out: %v", reply.GoString())
	}
	if got := s.addressOf("mixed.test"); got.String() != "203.0.113.4" {
		t.Errorf("of a private and a public address, the sandbox was given %v", got)
	}
	if _, err := s.proxy.Open(t.Context(), netip.MustParseAddrPort("127.0.0.2:80")); !errors.Is(err, capture.ErrStaysInside) {
		t.Errorf("a loopback address that no rule opens: %v", err)
	}
}

func TestStandInLeadsToItsName(t *testing.T) {
	secrets, err := NewSecrets([]*controlv1.Secret{{Name: "KEY", Value: realKey, Hosts: []string{"api.example.test"}}})
	if err != nil {
		t.Fatal(err)
	}
	s := newPaperSandbox(t, mustRules(t, "* 127.0.0.2", ""), secrets)
	for name, want := range map[string]string{"six.test": "[2001:db8::1]:443", "local.test": "127.0.0.2:443", "api.example.test": "203.0.113.2:443"} {
		addr := s.addressOf(name)
		if dialled := s.connect(addr, 443); !ownRange.Contains(addr) || dialled != want || s.addressOf(name) != addr {
			t.Errorf("%s was given as %v, which led to %q", name, addr, dialled)
		}
	}
	addr := s.addressOf("six.test")
	s.names["six.test"] = "10.1.2.3"
	if dialled := s.connect(addr, 443); dialled != "" {
		t.Errorf("a name that turned private led to %s", dialled)
	}
	s.upstream = &url.URL{Scheme: "http", Host: "proxy.test:8080"}
	if dialled := s.connect(s.addressOf("only-upstream-knows.test"), 22); dialled != "proxy.test:8080" {
		t.Errorf("behind an upstream proxy, %q was dialled", dialled)
	}
}

func TestOtherRecords(t *testing.T) {
	s := newPaperSandbox(t, mustRules(t, "*.example.test", ""), nil)
	if reply := s.ask("_mongodb._tcp.example.test", dnsmessage.TypeSRV); len(reply.Answers) != 1 || reply.Answers[0].Body.(*dnsmessage.SRVResource).Port != 27017 {
		t.Errorf("SRV: %v", reply.GoString())
	}
	if reply := s.ask("a.example.test", dnsmessage.TypeMX); len(reply.Answers) != 1 {
		t.Errorf("MX: %v", reply.GoString())
	}
	if reply := s.ask("a.example.test", dnsmessage.TypeTXT); !reply.Truncated {
		t.Errorf("a long answer over UDP: %v", reply.GoString())
	}

	// Go's own resolver asks again over TCP.
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		stream, err := s.proxy.Open(ctx, netip.MustParseAddrPort("198.18.0.53:53"))
		if err == nil {
			go stream.Carry(theirs)
		}
		return ours, err
	}}
	if texts, err := resolver.LookupTXT(t.Context(), "a.example.test."); err != nil || !slices.Equal(texts, []string{strings.Repeat("t", 600)}) {
		t.Errorf("over TCP: %q, %v", texts, err)
	}
}

func TestHostPortNeedsNoRuleAndOpensNoOther(t *testing.T) {
	rules, err := NewRules(true, nil, nil, 5432)
	if err != nil {
		t.Fatal(err)
	}
	s := newPaperSandbox(t, rules, nil)
	localhost := netip.MustParseAddr("127.0.0.1")
	if s.connect(localhost, 5432) != "127.0.0.1:5432" || s.connect(localhost, 22) != "" || s.connect(localhost.Next(), 5432) != "" {
		t.Error("not exactly the host port was dialled")
	}
}

func TestHostPortCannotTakeThePlaceOfTheProxy(t *testing.T) {
	for _, port := range []uint32{layout.ProxyPort, layout.CapturePort} {
		if _, err := NewRules(false, nil, nil, port); !errors.Is(err, contract.ErrInvalidArgument) {
			t.Errorf("port %d: %v", port, err)
		}
	}
}

func TestAddressBookIsBounded(t *testing.T) {
	var book addressBook
	first := book.standIn("first.test")
	addr := netip.MustParseAddr("11.0.0.0")
	for range 3 * maxRemembered {
		addr = addr.Next()
		book.note(addr, "name.test")
		book.standIn(addr.String())
	}
	name, _ := book.standsFor(first)
	if len(book.current)+len(book.previous) > 2*maxRemembered || len(book.standIns) > maxRemembered || name == "first.test" || book.names(addr) == nil {
		t.Errorf("%d addresses and %d stand-ins", len(book.current)+len(book.previous), len(book.standIns))
	}
}

// No query, however malformed, makes egress look up a name that is not listed.
func FuzzResolve(f *testing.F) {
	f.Add(newQuery(f, "example.test", dnsmessage.TypeA))
	f.Add(newQuery(f, "other.test", dnsmessage.TypeTXT))
	f.Fuzz(func(t *testing.T, query []byte) {
		s := newPaperSandbox(t, mustRules(t, "example.test 10.0.0.0/8", ""), nil)
		if answer := s.proxy.Resolve(t.Context(), query); len(answer) > maxDatagram {
			t.Errorf("the answer has %d bytes", len(answer))
		}
		if slices.ContainsFunc(s.lookups, func(name string) bool { return name != "example.test" }) {
			t.Errorf("looked up %q", s.lookups)
		}
	})
}
