package spawn

import (
	"errors"
	"fmt"
	"os"
	"sync"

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

// newRootNamespace runs a process that does nothing as root, and keeps its namespace.
func newRootNamespace() (*os.File, error) {
	input, release, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	attr := &vfork.Attr{Dir: "/", Files: []uintptr{input.Fd(), input.Fd(), input.Fd()}} // not the log, which the workload could take from it
	path, argv := commandstage.AsRoot(layout.ServerPath, stage.Args(stage.HoldStage), attr)
	holder, err := vfork.Start(path, argv, attr)
	if err != nil {
		release.Close()
		return nil, err
	}
	defer unix.Close(holder.PIDFD)
	namespace, openErr := os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.PID))
	release.Close()

	// The id map is in place only once the holder has ended well. One that the workload has
	// stopped must not hold up every later command.
	var status unix.WaitStatus
	for err = unix.EINTR; errors.Is(err, unix.EINTR) || err == nil && status.Stopped(); {
		_ = unix.Kill(holder.PID, unix.SIGCONT)
		_, err = unix.Wait4(holder.PID, &status, unix.WUNTRACED, nil)
	}
	if err == nil && status != 0 {
		err = errors.New("the process that makes root's user namespace has failed")
	}
	if err = errors.Join(openErr, err); err != nil {
		namespace.Close()
		return nil, err
	}
	return namespace, nil
}
