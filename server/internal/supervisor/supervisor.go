// Package supervisor is the process that stands beside each local sandbox and holds what
// the workload must not touch: the lifetime, the way out to the network, and the clean-up.
//
// Importing it gives a binary the stages that the local provider runs.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/contract/controlv1/controlv1connect"
	"github.com/agent-sandbox-go/abx/server/internal/cgroup"
	"github.com/agent-sandbox-go/abx/server/internal/confine"
	"github.com/agent-sandbox-go/abx/server/internal/deadline"
	"github.com/agent-sandbox-go/abx/server/internal/egress"
	"github.com/agent-sandbox-go/abx/server/internal/launch"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

func init() {
	stage.Enter(control.SuperviseArg, supervise)
	stage.Enter(control.SweepArg, sweep)
}

// dirFD is the sandbox's directory. Its lock tells everyone that the sandbox lives.
const dirFD = 3

type supervisor struct {
	*controlv1.LocalLaunch
	// holds are the locks that keep the image and the snapshot from being removed.
	holds   []*os.File
	group   *cgroup.Group // nil without limits
	sandbox *confine.Sandbox
	proxy   *egress.Proxy
	end     *deadline.Deadline

	// alive ends when the sandbox is to end. exited is closed when its processes have
	// gone, and gone when everything has, which goneErr tells of.
	alive        context.Context
	kill         context.CancelFunc
	exited, gone chan struct{}
	goneErr      error

	// mu guards the fields below and Network, and is held for a whole pause or save.
	mu      sync.Mutex
	record  *controlv1.LocalRecord
	stopped []string // the processes that a pause has stopped by signal, in order
}

func supervise([]string) error {
	closeStrays()
	s := &supervisor{LocalLaunch: &controlv1.LocalLaunch{}, exited: make(chan struct{}), gone: make(chan struct{})}
	if err := errors.Join(launch.Read(os.Stdin, s.LocalLaunch), launch.Check(s.GetLaunch(), s.LocalLaunch)); err != nil {
		launch.Answer(os.Stdin, err)
		return err
	}
	s.alive, s.kill = signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT, unix.SIGHUP)

	listener, err := s.listen(control.SupervisorSocket)
	if err == nil {
		err = s.start()
	}
	if err != nil {
		_ = s.cleanUp() // what is left is swept later, and err is the news
		launch.Answer(os.Stdin, err)
		return err
	}
	api := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Most sandboxes get one call, and a compressor takes a megabyte.
		_, service := controlv1connect.NewSupervisorServiceHandler(s, connect.WithCompressMinBytes(math.MaxInt32))
		service.ServeHTTP(w, r)
	})}
	go func() { _ = api.Serve(listener) }()
	// A creator that gave up has no id by which to kill the sandbox.
	if launch.Answer(os.Stdin, nil) {
		select {
		case <-s.alive.Done():
		case <-s.exited:
		case <-s.end.Passed():
		}
	}
	s.goneErr = s.cleanUp()
	close(s.gone)
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = api.Shutdown(ctx) // lets Kill answer
	return s.goneErr
}

// closeStrays closes what the creator had itself inherited, such as the pipe of a shell
// that waits for its output. Go's own descriptors are marked to close on exec.
func closeStrays() {
	unix.CloseOnExec(dirFD)
	open, _ := os.ReadDir("/proc/self/fd") // without /proc the sandbox fails later, with a reason
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd > dirFD && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
}

// listen goes through the directory's descriptor, since a socket's path may have only
// 107 bytes.
func (s *supervisor) listen(name string) (*net.UnixListener, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: confine.FDPath(dirFD) + "/" + name})
	if err != nil {
		return nil, explain(fmt.Errorf("make a socket in %s: %w", s.GetDir(), err))
	}
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

// publish changes the record, on disk first. The caller holds mu.
func (s *supervisor) publish(change func(*controlv1.LocalRecord)) error {
	record := proto.CloneOf(s.record)
	change(record)
	encoded, err := proto.Marshal(record)
	if err != nil {
		return err
	}
	path := filepath.Join(s.GetDir(), control.RecordFile)
	if err := os.WriteFile(path+".new", encoded, 0o600); err != nil {
		return err
	}
	if err := os.Rename(path+".new", path); err != nil {
		return err
	}
	s.record = record
	return nil
}

// cleanUp ends the sandbox, however far it was started.
func (s *supervisor) cleanUp() error {
	s.kill()
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = os.Remove(filepath.Join(s.GetDir(), control.RecordFile)) // out of the listing first
	if s.sandbox != nil {
		_ = s.sandbox.Init.Kill()
		if s.group != nil {
			_ = s.group.Thaw()
		}
		<-s.exited
	}
	err := removeDir(s.GetDir())
	for _, hold := range s.holds {
		hold.Close()
	}
	if dir := s.GetSnapshotDir(); dir != "" {
		err = errors.Join(err, sweep([]string{dir}))
	}
	return err
}
