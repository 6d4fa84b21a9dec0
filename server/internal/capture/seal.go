package capture

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/layout/sandboxaddr"
)

// OutsideMark is the SO_MARK that lets a socket out of a sealed namespace. Setting a mark takes
// CAP_NET_ADMIN or CAP_NET_RAW, and a sandbox has neither.
const OutsideMark = 3

// sealedTable holds the route over the loopback, since the main table has the real one.
const sealedTable = 98

// Seal lets nothing leave this network namespace but packets with [OutsideMark], and answers
// to those who connect to serverPort. It covers IPv4 and IPv6, outlasts this process, and can be repeated.
func Seal(serverPort uint16) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "abx-seal"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "seal", Type: nftables.ChainTypeFilter, Policy: new(nftables.ChainPolicyDrop),
		Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityFilter,
	})
	conn.FlushChain(chain)
	const sourcePort, icmpType, firstNeighbourType, lastNeighbourType = 0, 0, 130, 143
	for _, match := range []rule{
		{&expr.Meta{Key: expr.MetaKeyOIF, Register: 1}, &expr.Cmp{Register: 1, Data: binary.NativeEndian.AppendUint32(nil, 1)}},
		hasMark(OutsideMark),
		slices.Concat(isProtocol(unix.IPPROTO_TCP), isNotFirstPacket(),
			matchBytes(expr.PayloadBaseTransportHeader, sourcePort, binary.BigEndian.AppendUint16(nil, serverPort))),
		// IPv6 finds its neighbours with these, which only the kernel can send.
		append(isProtocol(unix.IPPROTO_ICMPV6),
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: icmpType, Len: 1},
			&expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: []byte{firstNeighbourType}, ToData: []byte{lastNeighbourType}}),
	} {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: append(match, &expr.Verdict{Kind: expr.VerdictAccept})})
	}
	return conn.Flush()
}

// sealedPolicy sends programs to the loopback. What has the real device's address as its source
// keeps the main table: the server's answers need that, and so does the reverse path filter.
//
//	ip rule add fwmark OutsideMark lookup main
//	ip rule add from 0.0.0.0/32 lookup sealedTable    # a socket that has no address yet
//	ip rule add from OWN/32 lookup sealedTable
func sealedPolicy() []byte {
	add := func(priority uint32, table, sourceBits byte, match attribute) []byte {
		header := []byte{unix.AF_INET, 0, sourceBits, 0, table, 0, 0, unix.FR_ACT_TO_TBL, 0, 0, 0, 0}
		return request(unix.RTM_NEWRULE, unix.NLM_F_CREATE, header, bytesAttr(unix.FRA_PRIORITY, binary.NativeEndian.AppendUint32(nil, priority)), match)
	}
	return slices.Concat(
		add(10, unix.RT_TABLE_MAIN, 0, bytesAttr(unix.FRA_FWMARK, binary.NativeEndian.AppendUint32(nil, OutsideMark))),
		add(11, sealedTable, 32, bytesAttr(unix.FRA_SRC, netip.IPv4Unspecified().AsSlice())),
		add(12, sealedTable, 32, bytesAttr(unix.FRA_SRC, sandboxaddr.Own.AsSlice())),
	)
}
