package vmlink

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

// Stream is one connection on a [Channel]. Those that the host opens begin with a [Destination], and
// those that the guest opens with a [Purpose].
type Stream struct {
	*yamux.Stream
	reading  sync.Mutex
	isClosed atomic.Bool
	closed   func()
}

func (s *Stream) Read(buffer []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	if s.isClosed.Load() {
		return 0, net.ErrClosed
	}
	return s.Stream.Read(buffer)
}

// Close does as TCP's does: what was written still arrives, and the other side gets a reset if it
// writes more. The multiplexer's own would leave that side waiting for ever.
func (s *Stream) Close() error {
	if s.isClosed.Swap(true) {
		return nil
	}
	s.closed()
	_ = s.SetReadDeadline(time.Unix(1, 0)) // these calls fail only once the stream has ended
	go func() {
		_ = s.CloseWrite()
		s.reading.Lock()
		defer s.reading.Unlock()
		_ = s.SetReadDeadline(time.Time{})
		if _, err := s.Stream.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			_ = s.Reset()
		}
	}()
	return nil
}

// Destination is the first byte of a stream that the host has opened.
type Destination byte

const (
	// ToServer is a client's connection.
	ToServer Destination = iota
	// ToChanges is followed by a controlv1.ListChangesRequest. The answer is 1 and the response, or 0
	// and the text of an error.
	ToChanges
)

// Purpose says why the guest has opened a stream.
type Purpose struct {
	Kind Kind
	// To is an IPv4 address. It counts for [Connection] and [Datagram].
	To netip.AddrPort
}

// Kind is the first byte of a stream that the guest has opened.
type Kind byte

const (
	// Proxy is a connection to the HTTP proxy.
	Proxy Kind = iota + 1
	// Connection is one to an address. The host answers with a [Verdict].
	Connection
	// Query is followed by one DNS query, and is answered with the reply.
	Query
	// Datagram reports UDP that was refused.
	Datagram
)

// Verdict is the first byte of the host's answer to a [Connection].
type Verdict byte

// The verdicts.
const (
	Refused Verdict = iota
	Dialled
	StaysInside
)

// MaxQueryBytes is more than any DNS message over UDP.
const MaxQueryBytes = 4096

// Encode returns the purpose as the guest sends it.
func (p Purpose) Encode() []byte {
	var address [4]byte
	if p.To.Addr().Is4() {
		address = p.To.Addr().As4()
	}
	return binary.BigEndian.AppendUint16(append([]byte{byte(p.Kind)}, address[:]...), p.To.Port())
}

// ReadPurpose undoes [Purpose.Encode].
func ReadPurpose(from io.Reader) (Purpose, error) {
	var encoded [7]byte
	if _, err := io.ReadFull(from, encoded[:]); err != nil {
		return Purpose{}, err
	}
	kind := Kind(encoded[0])
	if kind < Proxy || kind > Datagram {
		return Purpose{}, ErrGarbage
	}
	return Purpose{kind, netip.AddrPortFrom(netip.AddrFrom4([4]byte(encoded[1:5])), binary.BigEndian.Uint16(encoded[5:]))}, nil
}
