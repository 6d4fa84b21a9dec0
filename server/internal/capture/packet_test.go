package capture

import (
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"
)

// Whatever a program sends, the answers to it are packets that go back to where it came from.
func FuzzPacket(f *testing.F) {
	from, to := netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("203.0.113.1")
	f.Add(ipPacket(from, to, unix.IPPROTO_TCP, make([]byte, tcpHeaderLen+3)))
	f.Add(ipPacket(from, to, unix.IPPROTO_UDP, []byte{0x80, 1, 0, 53, 0, 9, 0, 0, 'x'}))
	f.Add([]byte{0x4f, 9: unix.IPPROTO_TCP, 39: 0})
	f.Fuzz(func(t *testing.T, raw []byte) {
		p, ok := parsePacket(raw)
		if !ok {
			return
		}
		var reply []byte
		if p.protocol == unix.IPPROTO_TCP {
			reply = p.reset()
			if same, ok := parsePacket(p.again()); !ok || same.flow != p.flow {
				t.Errorf("sent again, %v became %v", p.flow, same.flow)
			}
		} else {
			reply = p.udpReply(p.payload())
			if icmp := p.portUnreachable()[ipHeaderLen:]; checksum(icmp) != 0 {
				t.Errorf("the checksum of %x is wrong", icmp)
			}
		}
		if back, ok := parsePacket(reply); !ok || back.from != p.to || back.to != p.from {
			t.Errorf("the answer to %v is %v", p.flow, back.flow)
		}
	})
}
