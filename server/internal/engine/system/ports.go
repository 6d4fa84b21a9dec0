package system

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const listenState = "0A"

// Port is a listening TCP socket.
type Port struct {
	Protocol string // tcp or tcp6
	Address  netip.AddrPort
	PID      int // 0 if its owner cannot be seen
}

// Ports returns the listening sockets in order of port.
func Ports() (ports []Port, err error) {
	owners := socketOwners()
	for _, protocol := range []string{"tcp", "tcp6"} {
		table, err := os.ReadFile("/proc/net/" + protocol)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for line := range strings.Lines(string(table)) {
			if columns := strings.Fields(line); len(columns) > 9 && columns[3] == listenState {
				ports = append(ports, Port{protocol, parseAddress(columns[1]), owners["socket:["+columns[9]+"]"]})
			}
		}
	}
	slices.SortStableFunc(ports, func(a, b Port) int { return cmp.Compare(a.Address.Port(), b.Address.Port()) })
	return ports, nil
}

// parseAddress reads hex in which each four bytes are a number of the machine's byte order.
func parseAddress(text string) netip.AddrPort {
	host, port, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(host)
	for at := 0; at+4 <= len(raw); at += 4 {
		binary.NativeEndian.PutUint32(raw[at:], binary.BigEndian.Uint32(raw[at:]))
	}
	address, _ := netip.AddrFromSlice(raw)
	number, _ := strconv.ParseUint(port, 16, 16)
	return netip.AddrPortFrom(address, uint16(number))
}

func socketOwners() map[string]int {
	owners := map[string]int{}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*") // It fails only for a bad pattern.
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, "socket:") && owners[target] == 0 {
			owners[target], _ = strconv.Atoi(strings.Split(descriptor, "/")[2])
		}
	}
	return owners
}
