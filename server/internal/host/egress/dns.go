package egress

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/agent-sandbox-go/abx/server/internal/layout/sandboxaddr"
	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
)

const (
	lookupTimeout = 15 * time.Second
	// answerSeconds is short, so that programs which cache answers soon follow a change of rules.
	answerSeconds = 30
	maxAnswers    = 16
	// maxDatagram is the largest answer over UDP that every client takes. A longer one is
	// marked as cut, and the client asks again over TCP.
	maxDatagram = 512
	maxStream   = 0xffff
)

// Records looks up the kinds of DNS record that a sandbox can ask for beside addresses.
// [net.Resolver] implements it.
type Records interface {
	LookupTXT(ctx context.Context, name string) ([]string, error)
	LookupMX(ctx context.Context, name string) ([]*net.MX, error)
	LookupSRV(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
}

// Resolve answers a DNS query that came over UDP. It returns nil for what is not a query.
//
// No query is passed on as it is. Only its name is, and only if the rules allow that name.
func (p *Proxy) Resolve(ctx context.Context, query []byte) []byte {
	return p.answer(ctx, query, maxDatagram)
}

func (p *Proxy) answer(ctx context.Context, query []byte, maxBytes int) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, OpCode: header.OpCode, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	question, err := parser.Question()
	switch {
	case err != nil:
		reply.RCode = dnsmessage.RCodeFormatError
	case header.OpCode != 0 || question.Class != dnsmessage.ClassINET:
		reply.RCode = dnsmessage.RCodeNotImplemented
	default:
		reply.Questions = []dnsmessage.Question{question}
		reply.Answers, reply.RCode = p.answerQuestion(ctx, question)
	}
	encoded, err := reply.Pack()
	if err == nil && len(encoded) <= maxBytes {
		return encoded
	}
	if reply.Truncated = err == nil; !reply.Truncated {
		reply.RCode = dnsmessage.RCodeServerFailure
	}
	reply.Answers = nil
	encoded, _ = reply.Pack() // nil if even the question is malformed
	return encoded
}

func (p *Proxy) answerQuestion(ctx context.Context, question dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	name := publicnet.Canonical(question.Name.String())
	bodies, err := p.lookUpRecords(ctx, name, question.Type)

	if refused, ok := errors.AsType[*refusal](err); ok {
		p.world.record("the lookup of " + refused.host + ": " + refused.rule)
		return nil, dnsmessage.RCodeNameError
	}
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
		// Go's resolver does not tell a missing name from one without records of this kind.
		if question.Type != dnsmessage.TypeA && question.Type != dnsmessage.TypePTR {
			return nil, dnsmessage.RCodeSuccess
		}
		return nil, dnsmessage.RCodeNameError
	}
	if err != nil {
		return nil, dnsmessage.RCodeServerFailure
	}
	var answers []dnsmessage.Resource
	for _, body := range bodies {
		header := dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: answerSeconds}
		answers = append(answers, dnsmessage.Resource{Header: header, Body: body})
	}
	return answers, dnsmessage.RCodeSuccess
}

func (p *Proxy) lookUpRecords(ctx context.Context, name string, kind dnsmessage.Type) ([]dnsmessage.ResourceBody, error) {
	if name == "localhost" || strings.HasSuffix(name, ".localhost") {
		if kind != dnsmessage.TypeA {
			return nil, nil
		}
		return []dnsmessage.ResourceBody{&dnsmessage.AResource{A: sandboxaddr.Localhost.As4()}}, nil
	}
	// Servers such as sshd look up the names of their clients. That is no attempt to get out.
	if _, isAddr := publicnet.ParseAddr(name); isAddr || kind == dnsmessage.TypePTR {
		return nil, &net.DNSError{IsNotFound: true}
	}
	if err := p.currentRules().checkLookup(name, anyPort); err != nil {
		return nil, err
	}
	switch kind {
	case dnsmessage.TypeA:
		return p.addressRecords(ctx, name)
	case dnsmessage.TypeTXT:
		texts, err := p.world.Records.LookupTXT(ctx, name)
		return toBodies(texts, textRecord), err
	case dnsmessage.TypeMX:
		exchanges, err := p.world.Records.LookupMX(ctx, name)
		return toBodies(exchanges, func(mx *net.MX) dnsmessage.ResourceBody {
			return &dnsmessage.MXResource{Pref: mx.Pref, MX: toName(mx.Host)}
		}), err
	case dnsmessage.TypeSRV:
		_, services, err := p.world.Records.LookupSRV(ctx, "", "", name)
		return toBodies(services, func(srv *net.SRV) dnsmessage.ResourceBody {
			return &dnsmessage.SRVResource{Priority: srv.Priority, Weight: srv.Weight, Port: srv.Port, Target: toName(srv.Target)}
		}), err
	}
	// This includes AAAA. Inside there is only IPv4, and a stand-in leads to a host that has only IPv6.
	return nil, nil
}

// addressRecords gives a name's real addresses where it can, since some programs refuse to
// connect to a reserved one. It gives a stand-in where a connection must be traced back to
// exactly this name, or where the sandbox could not use the real address.
func (p *Proxy) addressRecords(ctx context.Context, name string) ([]dnsmessage.ResourceBody, error) {
	upstream, _ := p.upstreamFor("https", name) // an error shows when dialling
	destinations, err := p.resolve(ctx, name, anyPort, upstream != nil)
	if err != nil {
		return nil, err
	}
	var addrs []netip.Addr
	if upstream == nil && !p.readsRequestsTo(name, anyPort) {
		for _, d := range destinations {
			if d.addr.Is4() && !d.addr.IsLoopback() && !ownRange.Contains(d.addr) && len(addrs) < maxAnswers {
				p.book.note(d.addr, name)
				addrs = append(addrs, d.addr)
			}
		}
	}
	if len(addrs) == 0 {
		addrs = append(addrs, p.book.standIn(name))
	}
	return toBodies(addrs, func(addr netip.Addr) dnsmessage.ResourceBody { return &dnsmessage.AResource{A: addr.As4()} }), nil
}

func toBodies[Record any](records []Record, convert func(Record) dnsmessage.ResourceBody) (bodies []dnsmessage.ResourceBody) {
	for _, record := range records {
		bodies = append(bodies, convert(record))
	}
	return bodies
}

// textRecord splits a text into the strings of at most 255 bytes that DNS carries.
func textRecord(text string) dnsmessage.ResourceBody {
	record := &dnsmessage.TXTResource{}
	for piece := range slices.Chunk([]byte(text), 255) {
		record.TXT = append(record.TXT, string(piece))
	}
	return record
}

// toName returns an empty name for one that is too long, which makes the answer a failure.
func toName(host string) dnsmessage.Name {
	name, _ := dnsmessage.NewName(strings.TrimSuffix(host, ".") + ".")
	return name
}

// dnsStream answers queries over TCP, each of which follows its length.
type dnsStream struct{ proxy *Proxy }

func (dnsStream) Close() {}

func (s dnsStream) Carry(inside net.Conn) {
	defer inside.Close()
	for {
		_ = inside.SetDeadline(time.Now().Add(idleTimeout)) // it fails only on a closed connection
		var length uint16
		if err := binary.Read(inside, binary.BigEndian, &length); err != nil {
			return
		}
		query := make([]byte, length)
		if _, err := io.ReadFull(inside, query); err != nil {
			return
		}
		answer := s.proxy.answer(context.Background(), query, maxStream)
		framed := append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...)
		if _, err := inside.Write(framed); err != nil || answer == nil {
			return
		}
	}
}
