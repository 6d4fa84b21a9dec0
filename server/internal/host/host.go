// Package host is the part of abx-server that runs outside a sandbox, with the rights of
// the sandbox's creator. Importing it gives a binary the stages that the local and microvm
// providers run, and those of a container's gateway.
//
// Its packages import nothing of the server proper, and nothing that runs inside a sandbox
// imports them.
package host

import (
	"context"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/host/gateway"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
	"github.com/agent-sandbox-go/abx/server/internal/host/microvm"
	"github.com/agent-sandbox-go/abx/server/internal/host/namespaces"
	"github.com/agent-sandbox-go/abx/server/internal/host/namespaces/builder"
	"github.com/agent-sandbox-go/abx/server/internal/host/stopsignal"
	"github.com/agent-sandbox-go/abx/server/internal/host/supervisor"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// dirFD is the sandbox's directory, which the client has locked.
const dirFD = 3

func init() {
	stage.Enter(control.SuperviseArg, func([]string) error {
		closeInherited()
		ctx, err := stopsignal.Catch()
		if err != nil {
			return err
		}
		return supervisor.Run(ctx, drivers{}, dirFD, os.Stdin)
	})
	stage.Enter(control.SweepArg, func(dirs []string) error {
		return supervisor.Sweep(drivers{}, dirs...)
	})
	stage.Enter(control.SealArg, gateway.Seal)
	stage.Enter(control.GatewayArg, gateway.Run)
	stage.Enter(control.SetNetworkArg, gateway.SetNetwork)
}

// drivers starts the kind of machine that a description asks for. What removes a local
// sandbox's directory removes a virtual machine's too.
type drivers struct{ namespaces.Driver }

func (d drivers) Start(ctx context.Context, config machine.Config) (machine.Machine, error) {
	if config.Description.GetMicrovm() != nil {
		builder.DiscardUnused()
		return microvm.Start(ctx, config)
	}
	return d.Driver.Start(ctx, config)
}

// closeInherited closes what the creator had itself inherited, such as the pipe of a shell
// that waits for its output. Go's own descriptors are those marked to close on exec.
func closeInherited() {
	unix.CloseOnExec(dirFD)
	open, _ := os.ReadDir("/proc/self/fd") // without /proc the sandbox fails later, with a reason
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		if err == nil && fd > dirFD && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
}
