package capture

import (
	"encoding/binary"
	"os"
	"slices"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/layout/sandboxaddr"
)

// The netlink libraries open their own sockets, and an ordinary user cannot open one in
// another network namespace. So the messages are framed here, and sent over the sockets that
// the sandbox's builder has made.

// attribute is one field of a netlink message.
type attribute = netlink.Attribute

func bytesAttr(kind uint16, data []byte) attribute { return attribute{Type: kind, Data: data} }
func textAttr(kind uint16, text string) attribute  { return bytesAttr(kind, append([]byte(text), 0)) }

// numberAttr is in network byte order, as all of netfilter's numbers are.
func numberAttr(kind uint16, number uint32) attribute {
	return bytesAttr(kind, binary.BigEndian.AppendUint32(nil, number))
}

func nestedAttr(kind uint16, inner ...attribute) attribute {
	return bytesAttr(kind|unix.NLA_F_NESTED, encodeAttrs(inner))
}

func encodeAttrs(attributes []attribute) []byte {
	encoded, err := netlink.MarshalAttributes(attributes)
	if err != nil {
		panic(err) // only for an attribute of over 64 KiB, and ours are of fixed, small sizes
	}
	return encoded
}

// request frames one message. fixed is the structure that comes before the attributes.
func request(kind, flags uint16, fixed []byte, attributes ...attribute) []byte {
	body := append(fixed, encodeAttrs(attributes)...)
	message := binary.NativeEndian.AppendUint32(nil, uint32(unix.NLMSG_HDRLEN+len(body)))
	message = binary.NativeEndian.AppendUint16(message, kind)
	message = binary.NativeEndian.AppendUint16(message, unix.NLM_F_REQUEST|flags)
	message = append(message, make([]byte, 8)...) // no sequence number and no port
	return append(message, body...)
}

func sendRequests(socket int, messages []byte) error {
	return os.NewSyscallError("sendto", unix.Sendto(socket, messages, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}))
}

// maxQueued is more messages than a socket's buffer holds.
const maxQueued = 1 << 14

// exchange sends requests and returns the first error in reply. The kernel has answered by
// the time that the send returns, and says nothing of a request that worked.
func exchange(socket int, messages []byte) error {
	if err := sendRequests(socket, messages); err != nil {
		return err
	}
	var first error
	buffer := make([]byte, 4096)
	// Caught packets arrive on the same socket, and a flood of them must not keep this from ending.
	for range maxQueued {
		n, _, err := unix.Recvfrom(socket, buffer, unix.MSG_DONTWAIT)
		if err != nil {
			break
		}
		replies, _ := syscall.ParseNetlinkMessage(buffer[:n]) // the kernel's are well formed
		for _, reply := range replies {
			if reply.Header.Type == unix.NLMSG_ERROR && first == nil && len(reply.Data) >= 4 {
				if code := int32(binary.NativeEndian.Uint32(reply.Data)); code != 0 {
					first = unix.Errno(-code)
				}
			}
		}
	}
	return first
}

// addRoutes is `ip address add OWN/32 dev lo; ip route add default dev lo src OWN`.
// Without an address other than 127.0.0.1, glibc would take IPv4 for unconfigured.
func addRoutes(socket int, reach Reach) error {
	const loopbackIndex = 1 // in every namespace
	device := binary.NativeEndian.AppendUint32(nil, loopbackIndex)
	own := sandboxaddr.Own.AsSlice()

	ifaddrmsg := append([]byte{unix.AF_INET, 32, 0, unix.RT_SCOPE_UNIVERSE}, device...)
	address := request(unix.RTM_NEWADDR, unix.NLM_F_CREATE, ifaddrmsg, bytesAttr(unix.IFA_LOCAL, own), bytesAttr(unix.IFA_ADDRESS, own))

	table, policy := byte(unix.RT_TABLE_MAIN), []byte(nil)
	if reach == Sealed {
		table, policy = sealedTable, sealedPolicy()
	}
	rtmsg := []byte{unix.AF_INET, 0, 0, 0, table, unix.RTPROT_BOOT, unix.RT_SCOPE_LINK, unix.RTN_UNICAST, 0, 0, 0, 0}
	route := request(unix.RTM_NEWROUTE, unix.NLM_F_CREATE, rtmsg, bytesAttr(unix.RTA_OIF, device), bytesAttr(unix.RTA_PREFSRC, own))
	return exchange(socket, slices.Concat(address, route, policy))
}
