// Package vminit is the first process of a virtual machine. It builds the root file system, starts
// the server, carries connections between that machine and its supervisor, and obeys the
// supervisor's orders.
//
// The server is the first process of a pid namespace, as it is in a local sandbox. So the workload
// sees neither this process nor the kernel's threads, and cannot kill the server by accident.
package vminit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/capture"
	"github.com/agent-sandbox-go/abx/server/internal/overlaydiff"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

func init() {
	stage.Enter(vmlink.InitStage, func([]string) error {
		if os.Getpid() != 1 {
			return errors.New("this stage is only for the first process of a virtual machine")
		}
		halt(run())
		return nil
	})
}

// halt ends the machine. The supervisor reads the reason from the console.
func halt(reason error) {
	fmt.Printf("\n%s%s\n", vmlink.LastWords, strings.ReplaceAll(reason.Error(), "\n", " "))
	_ = unix.IoctlSetInt(1, unix.TCSBRK, 1)        // waits until that has been sent
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) // QEMU exits instead
}

// guest is the machine, as its first process sees it.
type guest struct {
	channelPort *os.File
	channel     atomic.Pointer[vmlink.Channel]
	capture     *capture.Capture
	server      *server
	hostPorts   []uint16
	// frozen are the cgroups that a Hold has frozen.
	frozen []string

	hostname string
	layers   overlaydiff.Layers
	origin   atomic.Pointer[origin]
	// held is the files at the latest Hold, which become the origin of a copy.
	held origin
}

// run returns only if the machine cannot go on.
func run() error {
	if err := mountKernelFiles(); err != nil {
		return err
	}
	if err := loadBootModules(); err != nil {
		return err
	}
	linePort, err := openPort(vmlink.LinePort)
	if err != nil {
		return err
	}
	g := &guest{}
	if g.channelPort, err = openPort(vmlink.ChannelPort); err != nil {
		return err
	}
	line := vmlink.NewLine[vmlink.Reply, vmlink.Order](linePort, vmlink.MaxOrderBytes)
	for {
		order, err := line.Receive()
		if errors.Is(err, io.EOF) { // the kernel has not yet heard that the host is there
			time.Sleep(pollInterval)
			continue
		}
		if err != nil {
			return fmt.Errorf("read an order: %w", err)
		}
		reply := vmlink.Reply{Number: order.Number}
		if reply.Sent, err = g.obey(order); err != nil {
			reply.Message = fmt.Sprintf("%.4000s", err)
			if coded, ok := errors.AsType[*contract.Error](err); ok {
				reply.Kind, reply.Message, reply.Suggestion = string(coded.Kind), fmt.Sprintf("%.4000s", coded.Message), coded.Suggestion
			}
		}
		if err := line.Send(reply); err != nil {
			return fmt.Errorf("answer an order: %w", err)
		}
	}
}

func (g *guest) obey(order vmlink.Order) (sent int64, err error) {
	switch {
	case order.Hold != nil:
		return g.hold(order.Hold.Sent)
	case order.Show != nil:
		return 0, g.show(order.Show.HostPorts)
	}
	now := unix.NsecToTimespec(order.Now)
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return 0, os.NewSyscallError("clock_settime", err)
	}
	switch {
	case order.Boot != nil:
		return 0, g.boot(order.Boot)
	case order.Renew != nil:
		return 0, g.renew(order.Renew)
	case order.Continue != nil:
		defer g.thaw()
		g.channel.Load().Release()
		return 0, g.show(order.Continue.HostPorts)
	}
	return 0, errors.New("the machine was started by a release of abx that does not know this order")
}

func (g *guest) boot(setup *vmlink.Setup) error {
	for _, step := range []func(*vmlink.Setup) error{reseed, g.enterRoot, writeIdentity, makeCgroups, takeName, limit, g.startNetwork, g.startServer} {
		if err := step(setup); err != nil {
			return err
		}
	}
	g.hostname = setup.Hostname
	g.beginAt(g.recordFiles())
	return nil
}

// hold gives up waiting when the supervisor has, so that the order which follows is heard.
func (g *guest) hold(hostSent int64) (sent int64, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	g.freeze(ctx)
	g.held = g.recordFiles()
	if err := syncDisks(ctx); err != nil {
		return 0, err
	}
	channel := g.channel.Load()
	if sent, err = channel.Hold(ctx); err != nil {
		return 0, err
	}
	return sent, channel.AwaitReceived(ctx, hostSent)
}

// syncDisks can give up, since a file system may be served by a process that is now frozen. Without
// that, nothing would be left to thaw it.
func syncDisks(ctx context.Context) error {
	synced := make(chan struct{})
	go func() {
		unix.Sync()
		close(synced)
	}()
	select {
	case <-synced:
		return nil
	case <-ctx.Done():
		return contract.ErrTimeout.Errorf("the sandbox's file systems could not be written out in time").
			Suggest("Unmount any that a process of the sandbox serves, and try again.")
	}
}

// renew makes a copy a sandbox of its own. The supervisor lets no call in until all of that is done.
func (g *guest) renew(setup *vmlink.Setup) error {
	g.channel.Load().Close()
	if err := errors.Join(reseed(setup), takeName(setup), limit(setup), g.show(setup.HostPorts)); err != nil {
		return err
	}
	if err := g.openChannel(); err != nil {
		return err
	}
	// The thaw comes first. A server that was starting a command waits for that frozen child, and
	// can do nothing else meanwhile.
	g.thaw()
	if err := g.server.renew(setup.Launch); err != nil {
		return err
	}
	if setup.Hostname != g.hostname { // or else it is the same sandbox, under a new supervisor
		g.hostname = setup.Hostname
		g.beginAt(g.held)
	}
	return nil
}

const pollInterval = 5 * time.Millisecond

// await returns the first path that matches. A device appears a moment after its driver.
func await(what, pattern string, matches func(path string) bool) (string, error) {
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(pollInterval) {
		paths, _ := filepath.Glob(pattern) // the patterns are well formed
		for _, path := range paths {
			if matches(path) {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("the kernel has not found %s", what)
}

func openPort(number int) (*os.File, error) {
	path, err := await("its serial ports", "/dev/vport*p"+strconv.Itoa(number), func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}
