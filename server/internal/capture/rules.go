package capture

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/layout/sandboxaddr"
)

// The marks on the packets that this package sends. A program in the sandbox cannot set one.
const (
	// admitMark sends a connection to our listener.
	admitMark = 1
	// passMark lets a packet through as it is.
	passMark = 2
)

// rule is a list of nftables expressions: some matches, then what to do.
type rule = []expr.Any

// rules are those of the chain in the prerouting hook, which every packet on the loopback passes.
func rules(hostPorts []uint16, reach Reach) []rule {
	accept := rule{&expr.Verdict{Kind: expr.VerdictAccept}}
	catch := rule{
		&expr.Log{Key: 1<<unix.NFTA_LOG_GROUP | 1<<unix.NFTA_LOG_QTHRESHOLD, Group: logGroup, QThreshold: 1},
		&expr.Verdict{Kind: expr.VerdictDrop},
	}
	toListener := rule{
		&expr.Immediate{Register: 1, Data: sandboxaddr.Localhost.AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, layout.CapturePort)},
		&expr.TProxy{Family: unix.NFPROTO_IPV4, RegAddr: 1, RegPort: 2},
	}
	tcp, udp := isProtocol(unix.IPPROTO_TCP), isProtocol(unix.IPPROTO_UDP)

	all := []rule{
		slices.Concat(tcp, isNotFirstPacket(), accept), // nearly every packet, so it comes first
		slices.Concat(tcp, hasMark(admitMark), toListener, accept),
		slices.Concat(hasMark(passMark), accept),
	}
	for _, port := range hostPorts {
		all = append(all, slices.Concat(tcp, isToPort(port), isTo(sandboxaddr.Localhost), catch))
	}
	if reach != LoopbackOnly {
		all = append(all, slices.Concat(leavesByAnotherDevice(), accept), slices.Concat(isToAnotherOwnAddress(), accept))
	}
	return append(all,
		slices.Concat(isTo(sandboxaddr.Localhost), accept),
		slices.Concat(isTo(sandboxaddr.Hostname), accept),
		slices.Concat(isTo(sandboxaddr.Own), accept),
		// TCP to the rest of 127.0.0.0/8 is caught, since the sandbox's rules may open such an address of the host's.
		slices.Concat(udp, matchBytes(expr.PayloadBaseNetworkHeader, ipDestination, []byte{127}), accept),
		catch,
	)
}

// leavesByAnotherDevice is `fib daddr oif > 1`. Loopback is 1, and a local address gives 0 or 1.
func leavesByAnotherDevice() rule {
	return rule{
		&expr.Fib{Register: 1, FlagDADDR: true, ResultOIF: true},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, 0)},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, 1)},
	}
}

// isToAnotherOwnAddress is `ip daddr != 127.0.0.0/8 fib daddr type local`.
func isToAnotherOwnAddress() rule {
	return rule{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: ipDestination, Len: 1},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{127}},
		&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true},
		&expr.Cmp{Register: 1, Data: binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL)},
	}
}

func isProtocol(protocol byte) rule {
	return rule{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, &expr.Cmp{Register: 1, Data: []byte{protocol}}}
}

func hasMark(mark uint32) rule {
	return rule{&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}, &expr.Cmp{Register: 1, Data: binary.NativeEndian.AppendUint32(nil, mark)}}
}

func isTo(addr netip.Addr) rule {
	return matchBytes(expr.PayloadBaseNetworkHeader, ipDestination, addr.AsSlice())
}

func isToPort(port uint16) rule {
	const destinationPort = 2
	return matchBytes(expr.PayloadBaseTransportHeader, destinationPort, binary.BigEndian.AppendUint16(nil, port))
}

func matchBytes(header expr.PayloadBase, offset uint32, want []byte) rule {
	return rule{&expr.Payload{DestRegister: 1, Base: header, Offset: offset, Len: uint32(len(want))}, &expr.Cmp{Register: 1, Data: want}}
}

// isNotFirstPacket is `tcp flags & (syn | ack) != syn`.
func isNotFirstPacket() rule {
	const flagsOffset = 13
	return rule{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{flagSYN | flagACK}, Xor: []byte{0}},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{flagSYN}},
	}
}
