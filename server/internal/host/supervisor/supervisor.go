// Package supervisor is the process that stands beside each local sandbox and holds what
// the workload must not touch: the lifetime, the way out to the network, the event record
// and the clean-up. It knows what it runs only as a [machine.Machine].
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/contract/controlv1/controlv1connect"
	"github.com/agent-sandbox-go/abx/server/internal/deadline"
	"github.com/agent-sandbox-go/abx/server/internal/host/egress"
	"github.com/agent-sandbox-go/abx/server/internal/host/events"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
	"github.com/agent-sandbox-go/abx/server/internal/orders"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// Why a sandbox ends, unless its machine has a reason of its own.
const (
	endedByKill     = "it was killed"
	endedBySignal   = "its supervisor was told to stop, as at a logout or a shutdown"
	endedByDeadline = "it reached its deadline"
	endedByCreator  = "its creator went away before it was ready"
	endedByCrash    = "its supervisor was killed, or the host was restarted"
)

type supervisor struct {
	// These are set while the sandbox starts, and do not change afterwards.
	description *controlv1.LocalLaunch
	driver      machine.Driver
	dirFD       int
	// holds are the locks that keep the image, the snapshot and the volumes from being removed.
	holds     []*os.File
	machine   machine.Machine
	stillness *stillness
	egress    *egress.Proxy
	events    *events.Record
	journal   *journal
	record    *recordFile
	// hasAuthority says that the sandbox's programs trust egress to end their TLS.
	hasAuthority bool

	// alive ends when the sandbox does, and takes the calls in progress with it.
	alive context.Context
	end   context.CancelFunc
	// wanted ends only with a Kill or a signal. A snapshot in progress goes by it, so that
	// it is not lost when the deadline passes.
	wanted context.Context
	kill   context.CancelFunc
	// calls is read-locked by each call in progress. Clean-up locks it to wait for them.
	calls sync.RWMutex
	// gone is closed when nothing of the sandbox is left, or goneErr says what is.
	gone    chan struct{}
	goneErr error

	deadlineMu sync.Mutex         // held for a whole MoveDeadline, and taken after pauseMu
	deadline   *deadline.Deadline // keepDeadline replaces it, under deadlineMu
	pauseMu    sync.Mutex         // held for a whole SetPaused
	networkMu  sync.Mutex         // guards network
	network    *controlv1.Network
}

// Run reads a sandbox's description from starter, starts the sandbox and answers. It returns
// when the sandbox has ended and is cleared away, which the end of ctx brings about too.
// dirFD is the sandbox's directory, whose lock tells everyone that the sandbox lives.
func Run(ctx context.Context, driver machine.Driver, dirFD int, starter *os.File) error {
	s := &supervisor{description: &controlv1.LocalLaunch{}, driver: driver, dirFD: dirFD, gone: make(chan struct{})}
	s.wanted, s.kill = context.WithCancel(ctx)
	defer s.kill()
	s.alive, s.end = context.WithCancel(s.wanted)

	if err := s.readDescription(starter); err != nil {
		orders.Answer(starter, control.NewOutcome(err))
		return err
	}
	api, err := s.start()
	if err != nil {
		if !s.isAsleep() {
			_ = s.cleanUp() // what is left is swept later, and err is the news
		}
		orders.Answer(starter, control.NewOutcome(err))
		return err
	}
	// A creator that gave up has no id by which to kill the sandbox.
	reason := endedByCreator
	if orders.Answer(starter, control.NewOutcome(nil)) || s.description.GetMicrovm().GetAsleep() {
		reason = s.awaitEnd(ctx)
	}
	if reason == endedBySignal && s.isAsleep() {
		return nil // a later supervisor takes it over
	}
	s.journal.flush(context.Background())
	// The reason is filed first, so that whoever finds the sandbox gone can read it.
	s.events.End(reason)
	s.goneErr = s.cleanUp()
	close(s.gone)

	grace, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = api.Shutdown(grace) // lets Kill answer
	return s.goneErr
}

func (s *supervisor) readDescription(starter *os.File) error {
	if err := orders.Read(starter, s.description); err != nil {
		return err
	}
	return orders.Check(s.description.GetLaunch(), s.description)
}

// awaitEnd returns why the sandbox is to end.
func (s *supervisor) awaitEnd(signalled context.Context) string {
	ended := make(chan string, 2)
	go func() { ended <- s.machine.Wait() }()
	go func() {
		if reason := s.keepDeadline(); reason != "" {
			ended <- reason
		}
	}()
	select {
	case reason := <-ended:
		return reason
	case <-s.wanted.Done():
		if signalled.Err() != nil {
			return endedBySignal
		}
		return endedByKill
	}
}

// serve answers the client's calls on the listener.
func (s *supervisor) serve(listener net.Listener) *http.Server {
	// Replies are never compressed, since a compressor takes a megabyte.
	service := sync.OnceValue(func() http.Handler {
		_, handler := controlv1connect.NewSupervisorServiceHandler(s, connect.WithCompressMinBytes(math.MaxInt32))
		return handler
	})
	api := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == control.FlushEventsPath {
			s.journal.flush(r.Context())
			return
		}
		service().ServeHTTP(w, r)
	})}
	go func() { _ = api.Serve(listener) }()
	return api
}

// listen goes through the directory's descriptor, since a socket's path may have only
// 107 bytes.
func (s *supervisor) listen(name string) (*net.UnixListener, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: stage.FDPath(s.dirFD) + "/" + name})
	if err != nil {
		return nil, machine.StartError(fmt.Errorf("make a socket in %s: %w", s.description.GetDir(), err))
	}
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

// cleanUp ends the sandbox, however far it was started.
func (s *supervisor) cleanUp() error {
	s.end()
	_ = os.Remove(s.asleepPath()) // it is there only for a sandbox that is paused on disk
	if s.record != nil {
		s.record.withdraw() // out of the listing first
	}
	if s.machine != nil {
		s.machine.Kill()
		s.machine.Wait()
	}
	// A snapshot may still be reading the files.
	s.calls.Lock()
	defer s.calls.Unlock()

	err := s.driver.Remove(s.description.GetDir())
	for _, hold := range s.holds {
		hold.Close()
	}
	// The last of a group of forks removes the files that they shared.
	if dir := s.description.GetSnapshotDir(); dir != "" {
		err = errors.Join(err, Sweep(s.driver, dir))
	}
	return err
}

func (s *supervisor) ended() error {
	provider := "local"
	if s.description.GetMicrovm() != nil {
		provider = "microvm"
	}
	return contract.ErrSandboxNotFound.Errorf("the sandbox %s:%s has ended", provider, s.description.GetId())
}
