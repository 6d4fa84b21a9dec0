package capture

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// From the kernel's linux/netfilter/nfnetlink_log.h.
const (
	logPacketMessage = unix.NFNL_SUBSYS_ULOG << 8
	logConfigMessage = unix.NFNL_SUBSYS_ULOG<<8 | 1
	logConfigCommand = 1
	logCommandBind   = 1
	logConfigMode    = 2
	logCopyPacket    = 2
	logPayload       = 9
)

const (
	tableName, chainName = "abx", "capture"
	// logGroup is the channel over which caught packets arrive.
	logGroup = 1
	// copiedBytes is more than any first packet of a connection, or any DNS query.
	copiedBytes = 4096
	// nfgenmsgLen is the length of the structure that begins each of netfilter's messages.
	nfgenmsgLen = 4
)

// netfilter is the one socket over which rules are set and caught packets arrive.
type netfilter struct {
	socket int
	reach  Reach
	file   *os.File // the same, for Go's poller
	// mu keeps the reader of packets from taking the answer to a change of rules.
	mu sync.Mutex
}

func newNetfilter(socket int, reach Reach) *netfilter {
	// None of these can fail on a netlink socket. A burst that overflows the buffer is sent again.
	_ = unix.SetNonblock(socket, true)
	_ = unix.SetsockoptInt(socket, unix.SOL_NETLINK, unix.NETLINK_NO_ENOBUFS, 1)
	_ = unix.SetsockoptInt(socket, unix.SOL_NETLINK, unix.NETLINK_CAP_ACK, 1)
	_ = unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20)
	return &netfilter{socket: socket, reach: reach, file: os.NewFile(uintptr(socket), "netfilter")}
}

func (n *netfilter) close() { n.file.Close() }

func nfgenmsg(family byte, resource uint16) []byte {
	return binary.BigEndian.AppendUint16([]byte{family, unix.NFNETLINK_V0}, resource)
}

// subscribe asks for the packets that rules log to logGroup.
func (n *netfilter) subscribe() error {
	mode := append(binary.BigEndian.AppendUint32(nil, copiedBytes), logCopyPacket, 0)
	return exchange(n.socket, request(logConfigMessage, 0, nfgenmsg(unix.AF_UNSPEC, logGroup),
		bytesAttr(logConfigCommand, []byte{logCommandBind}), bytesAttr(logConfigMode, mode)))
}

// setRules replaces all the rules in one transaction.
func (n *netfilter) setRules(hostPorts []uint16) error {
	change := func(kind, flags uint16, attributes ...attribute) []byte {
		return request(unix.NFNL_SUBSYS_NFTABLES<<8|kind, flags, nfgenmsg(unix.NFPROTO_IPV4, 0), attributes...)
	}
	inChain := []attribute{textAttr(unix.NFTA_RULE_TABLE, tableName), textAttr(unix.NFTA_RULE_CHAIN, chainName)}
	batch := slices.Concat(
		request(unix.NFNL_MSG_BATCH_BEGIN, 0, nfgenmsg(unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES)),
		change(unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE, textAttr(unix.NFTA_TABLE_NAME, tableName)),
		change(unix.NFT_MSG_NEWCHAIN, unix.NLM_F_CREATE,
			textAttr(unix.NFTA_CHAIN_TABLE, tableName), textAttr(unix.NFTA_CHAIN_NAME, chainName), textAttr(unix.NFTA_CHAIN_TYPE, "filter"),
			nestedAttr(unix.NFTA_CHAIN_HOOK, numberAttr(unix.NFTA_HOOK_HOOKNUM, unix.NF_INET_PRE_ROUTING), numberAttr(unix.NFTA_HOOK_PRIORITY, 0))),
		change(unix.NFT_MSG_DELRULE, 0, inChain...), // naming no rule deletes them all
	)
	for _, r := range rules(hostPorts, n.reach) {
		var steps []attribute
		for _, step := range r {
			encoded, err := expr.Marshal(unix.NFPROTO_IPV4, step)
			if err != nil {
				return err
			}
			steps = append(steps, bytesAttr(unix.NFTA_LIST_ELEM|unix.NLA_F_NESTED, encoded))
		}
		attributes := append(slices.Clone(inChain), nestedAttr(unix.NFTA_RULE_EXPRESSIONS, steps...))
		batch = append(batch, change(unix.NFT_MSG_NEWRULE, unix.NLM_F_CREATE|unix.NLM_F_APPEND, attributes...)...)
	}
	batch = append(batch, request(unix.NFNL_MSG_BATCH_END, 0, nfgenmsg(unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES))...)

	n.mu.Lock()
	defer n.mu.Unlock()
	return exchange(n.socket, batch)
}

// receive gives handle each packet that is caught, until the socket is closed.
func (n *netfilter) receive(handle func(packet []byte)) {
	conn, err := n.file.SyscallConn()
	if err != nil {
		return
	}
	buffer := make([]byte, 2*copiedBytes)
	// Returning false makes Go wait until the socket is readable, and call again.
	_ = conn.Read(func(uintptr) bool {
		for {
			n.mu.Lock()
			length, err := unix.Read(n.socket, buffer)
			n.mu.Unlock()
			if errors.Is(err, unix.EAGAIN) {
				return false
			}
			if err == nil {
				eachLoggedPacket(buffer[:length], handle)
			}
		}
	})
}

func eachLoggedPacket(received []byte, handle func(packet []byte)) {
	messages, _ := syscall.ParseNetlinkMessage(received) // the kernel's are well formed
	for _, message := range messages {
		if message.Header.Type != logPacketMessage || len(message.Data) < nfgenmsgLen {
			continue
		}
		attributes, _ := netlink.UnmarshalAttributes(message.Data[nfgenmsgLen:])
		for _, a := range attributes {
			if a.Type == logPayload {
				handle(a.Data)
			}
		}
	}
}
