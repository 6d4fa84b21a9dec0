package launch

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/guest/spawn"
	"github.com/agent-sandbox-go/abx/server/internal/orders"
)

// fromServer is the source of a description that one server hands to another: a
// descriptor that holds it, and the starter's descriptor or -1.
const fromServer = "handover:"

// HandOver replaces this program with the image's own server, if it names one. It
// returns only if there is none, or it cannot be run.
func (d *Description) HandOver() error {
	program := strings.TrimSpace(os.Getenv(control.ProgramEnv))
	if program == "" {
		return nil
	}
	return contract.ErrSandboxCreation.Errorf("run the image's own server %s: %w", program, d.exec(program)).
		Suggest("Build the template again for this architecture, or correct " + control.ProgramEnv + ".")
}

func (d *Description) exec(program string) error {
	encoded, err := proto.Marshal(d.Launch)
	if err != nil {
		return err
	}
	fd, err := unix.MemfdCreate("launch", 0)
	if err != nil {
		return err
	}
	held := os.NewFile(uintptr(fd), "launch")
	defer held.Close()
	if _, err := held.WriteAt(encoded, 0); err != nil {
		return err
	}
	for _, fd := range d.inherited() {
		if err := keepAcrossExec(fd); err != nil {
			return err
		}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// The image's program is no more trusted than any other of the sandbox's root.
	if d.GetAccounts() && spawn.IsLocal() && !d.HasOwnKernel() {
		if err := spawn.BoundThisThread(); err != nil {
			return err
		}
	}
	starter := -1
	if d.starter != nil {
		starter = int(d.starter.Fd())
		if err := keepAcrossExec(starter); err != nil {
			return err
		}
		// A supervised server must die with its supervisor. That setting belongs to a thread,
		// and this one, which alone survives the exec, may not be the one that had it.
		if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
			return err
		}
	}
	if err := os.Unsetenv(control.ProgramEnv); err != nil {
		return err
	}
	source := fmt.Sprintf("%s=%s%d,%d", control.LaunchEnv, fromServer, fd, starter)
	return syscall.Exec(program, append([]string{program}, os.Args[1:]...), append(os.Environ(), source))
}

func keepAcrossExec(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFD, 0)
	return err
}

// WasHandedOver reports whether this program is an image's own server.
func (d *Description) WasHandedOver() bool { return d.handedOver }

func (d *Description) takeOver(descriptors string) error {
	d.handedOver = true
	var fd, starter int
	if _, err := fmt.Sscanf(descriptors, "%d,%d", &fd, &starter); err != nil {
		return err
	}
	if starter >= 0 {
		syscall.CloseOnExec(starter)
		d.starter = os.NewFile(uintptr(starter), "starter")
	}
	held := os.NewFile(uintptr(fd), "launch")
	defer held.Close()
	return orders.Read(held, d.Launch)
}
