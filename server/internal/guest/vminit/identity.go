package vminit

import (
	"encoding/binary"
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/identity"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// reseed makes the kernel's random numbers this machine's own. Every copy of a snapshot would
// otherwise draw the same ones.
func reseed(setup *vmlink.Setup) error {
	random, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open /dev/urandom", err)
	}
	defer unix.Close(random)
	// This is the kernel's struct rand_pool_info: a count of bits, a count of bytes, and the bytes.
	pool := binary.NativeEndian.AppendUint32(nil, uint32(8*len(setup.Seed)))
	pool = append(binary.NativeEndian.AppendUint32(pool, uint32(len(setup.Seed))), setup.Seed...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(random), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool[0]))); errno != 0 {
		return os.NewSyscallError("add entropy", errno)
	}
	return os.NewSyscallError("reseed", unix.IoctlSetInt(random, unix.RNDRESEEDCRNG, 0))
}

func writeIdentity(setup *vmlink.Setup) error {
	// Any account may come to want a rootless container, since a copy can be nested though its source was not.
	who := identity.Identity{Hostname: setup.Hostname, Account: setup.Account, HasAccounts: true, Nested: true}
	if setup.IsAccountAdded {
		who.Account = identity.AsListed(who.Account) // the source of a snapshot may have made it
	}
	if err := who.Write(); err != nil {
		return err
	}
	return errors.Join(who.MakeOwnDir(who.Account.Home), who.MakeOwnDir(setup.WorkDir))
}

// takeName gives the machine its host name, and abx's files for this sandbox.
func takeName(setup *vmlink.Setup) error {
	if err := unix.Sethostname([]byte(setup.Hostname)); err != nil {
		return os.NewSyscallError("sethostname", err)
	}
	_ = identity.WriteHostname(setup.Hostname) // a copy whose disk is full must start all the same
	for name, content := range setup.RuntimeFiles {
		if err := identity.ReplaceFile(layout.RuntimeDir+"/"+name, string(content)); err != nil {
			return err
		}
	}
	return nil
}
