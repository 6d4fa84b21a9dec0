package capture

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Lengths of headers without options, and offsets in them.
const (
	ipHeaderLen   = 20
	ipFragment    = 6
	ipProtocol    = 9
	ipSource      = 12
	ipDestination = 16

	tcpHeaderLen = 20
	tcpSequence  = 4
	tcpChecksum  = 16

	udpHeaderLen = 8
)

// TCP's flags.
const (
	flagSYN = 0x02
	flagRST = 0x04
	flagACK = 0x10
)

// packet is a TCP segment or a UDP datagram over IPv4, from an untrusted program.
type packet struct {
	flow
	protocol byte
	// header is that of IP, and segment all that follows it.
	header, segment []byte
}

// parsePacket copies what it keeps. It reports false for any other kind of packet.
func parsePacket(raw []byte) (packet, bool) {
	if len(raw) < ipHeaderLen || raw[0]>>4 != 4 {
		return packet{}, false
	}
	headerLen := 4 * int(raw[0]&0x0f)
	least, known := map[byte]int{unix.IPPROTO_TCP: tcpHeaderLen, unix.IPPROTO_UDP: udpHeaderLen}[raw[ipProtocol]]
	isLaterFragment := binary.BigEndian.Uint16(raw[ipFragment:])&0x1fff != 0
	if !known || isLaterFragment || headerLen < ipHeaderLen || len(raw) < headerLen+least {
		return packet{}, false
	}
	raw = bytes.Clone(raw)
	p := packet{protocol: raw[ipProtocol], header: raw[:headerLen], segment: raw[headerLen:]}
	p.from = netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[ipSource:])), binary.BigEndian.Uint16(p.segment))
	p.to = netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[ipDestination:])), binary.BigEndian.Uint16(p.segment[2:]))
	return p, true
}

// payload returns a datagram's data.
func (p packet) payload() []byte { return p.segment[udpHeaderLen:] }

// again returns a TCP segment as it can be sent once more. The kernel leaves the checksum
// out on a loopback, but wants one from a raw socket.
func (p packet) again() []byte { return tcpPacket(p.from.Addr(), p.to.Addr(), bytes.Clone(p.segment)) }

// reset returns the answer to a SYN that gives the program ECONNREFUSED.
func (p packet) reset() []byte {
	segment := p.replyPorts()
	segment = binary.BigEndian.AppendUint32(segment, 0)                                                  // our sequence number
	segment = binary.BigEndian.AppendUint32(segment, binary.BigEndian.Uint32(p.segment[tcpSequence:])+1) // acknowledges the SYN
	segment = append(segment, tcpHeaderLen/4<<4, flagRST|flagACK)
	segment = append(segment, make([]byte, tcpHeaderLen-len(segment))...) // window, checksum and urgent pointer
	return tcpPacket(p.to.Addr(), p.from.Addr(), segment)
}

// udpReply returns a datagram that answers this one.
func (p packet) udpReply(data []byte) []byte {
	segment := binary.BigEndian.AppendUint16(p.replyPorts(), uint16(udpHeaderLen+len(data)))
	segment = append(segment, 0, 0) // over IPv4, this means that there is no checksum
	return ipPacket(p.to.Addr(), p.from.Addr(), unix.IPPROTO_UDP, append(segment, data...))
}

// portUnreachable returns the ICMP message that gives a datagram's sender ECONNREFUSED.
func (p packet) portUnreachable() []byte {
	const destinationUnreachable, portCode = 3, 3
	message := []byte{destinationUnreachable, portCode, 0, 0, 0, 0, 0, 0}
	message = append(append(message, p.header...), p.segment[:udpHeaderLen]...)
	binary.BigEndian.PutUint16(message[2:], checksum(message))
	return ipPacket(p.to.Addr(), p.from.Addr(), unix.IPPROTO_ICMP, message)
}

func (p packet) replyPorts() []byte {
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, p.to.Port()), p.from.Port())
}

// tcpPacket fills in the segment's checksum, and wraps it.
func tcpPacket(from, to netip.Addr, segment []byte) []byte {
	pseudoHeader := append(append(from.AsSlice(), to.AsSlice()...), 0, unix.IPPROTO_TCP)
	pseudoHeader = binary.BigEndian.AppendUint16(pseudoHeader, uint16(len(segment)))
	binary.BigEndian.PutUint16(segment[tcpChecksum:], 0)
	binary.BigEndian.PutUint16(segment[tcpChecksum:], checksum(append(pseudoHeader, segment...)))
	return ipPacket(from, to, unix.IPPROTO_TCP, segment)
}

// ipPacket leaves the length and the checksum at 0, since a raw socket fills those in.
func ipPacket(from, to netip.Addr, protocol byte, payload []byte) []byte {
	const versionAndLength, timeToLive = 0x45, 64
	header := make([]byte, ipHeaderLen, ipHeaderLen+len(payload))
	header[0], header[ipProtocol-1], header[ipProtocol] = versionAndLength, timeToLive, protocol
	copy(header[ipSource:], from.AsSlice())
	copy(header[ipDestination:], to.AsSlice())
	return append(header, payload...)
}

// checksum is the Internet checksum of RFC 1071.
func checksum(data []byte) uint16 {
	var sum uint32
	for i, b := range data {
		if i%2 == 0 {
			sum += uint32(b) << 8
		} else {
			sum += uint32(b)
		}
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
