package spawn

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/guest/commandstage"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
	"github.com/agent-sandbox-go/abx/server/internal/vfork"
)

// rootNamespace is the user namespace in which a sandbox's one id is root. Making one takes a run
// of the server's binary, so it is made for the first command that needs it, and the others enter it.
type rootNamespace struct {
	mu   sync.Mutex
	file *os.File
}

var ignoreChown = sync.OnceValues(func() ([]unix.SockFilter, error) { return commandstage.IgnoreChown().Program() })

// prepare changes a child so that it runs as root.
func (r *rootNamespace) prepare(child *process.Child) (err error) {
	child.Attr.Credential = nil
	// This may be an image's own server, in a sandbox of an earlier release, whose filter refuses setns.
	if errors.Is(unix.Setns(-1, unix.CLONE_NEWUSER), unix.EPERM) {
		// Report here what exec would have, since the stage can only print it.
		if err := unix.Access(child.Path, unix.X_OK); err != nil {
			return err
		}
		child.Path, child.Argv = commandstage.AsRoot(child.Path, child.Argv, child.Attr)
		return nil
	}
	if child.Attr.UserNamespace, err = r.open(); err != nil {
		return fmt.Errorf("become root: %v", err) //nolint:errorlint // Its errno would be taken for the command's.
	}
	child.Attr.Capabilities = commandstage.RootCapabilities // entering a namespace gives every one
	child.Attr.Filter, err = ignoreChown()
	return err
}

func (r *rootNamespace) open() (_ *os.File, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file == nil {
		r.file, err = newRootNamespace()
	}
	return r.file, err
}

// holderTimeout keeps a holder that the workload has stopped from holding up every later command.
const holderTimeout = 30 * time.Second

// newRootNamespace runs a process that does nothing as root, and keeps its namespace.
func newRootNamespace() (*os.File, error) {
	input, feed, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer feed.Close()
	room, err := unix.FcntlInt(input.Fd(), unix.F_GETPIPE_SZ, 0)
	if err != nil {
		input.Close()
		return nil, err
	}
	attr := &vfork.Attr{Dir: "/", Files: []uintptr{input.Fd(), input.Fd(), input.Fd()}} // not the log, which the workload could take from it
	path, argv := commandstage.AsRoot(layout.ServerPath, stage.Args(stage.HoldStage), attr)
	holder, err := vfork.Start(path, argv, attr)
	input.Close()
	if err != nil {
		return nil, err
	}
	defer end(holder)

	// More than the pipe holds can be written only once the holder reads. By then it has mapped
	// its ids, and has let go of this server's memory, which would keep its /proc closed to us.
	if err := feed.SetWriteDeadline(time.Now().Add(holderTimeout)); err != nil {
		return nil, err
	}
	if _, err := feed.Write(make([]byte, room+1)); err != nil {
		return nil, fmt.Errorf("the process that makes root's user namespace has ended or stopped: %w", err)
	}
	return os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.PID))
}

func end(p vfork.Process) {
	defer unix.Close(p.PIDFD)
	_ = unix.Kill(p.PID, unix.SIGKILL) // it is our child, and is not reaped yet
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(p.PID, nil, 0, nil)
	}
}
