package supervisor_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/contract/controlv1/controlv1connect"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/embedded"
	"github.com/agent-sandbox-go/abx/server/internal/handshake"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
	"github.com/agent-sandbox-go/abx/server/internal/host/namespaces"
	"github.com/agent-sandbox-go/abx/server/internal/host/supervisor"
	"github.com/agent-sandbox-go/abx/server/internal/orders"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

func TestMain(m *testing.M) {
	embedded.Main() // in a real machine, the test binary is the server
	os.Exit(m.Run())
}

// inProcess is the smallest machine: an HTTP server in a goroutine.
type inProcess struct {
	server *http.Server
	exited chan struct{}
}

type inProcessDriver struct{}

func (inProcessDriver) Remove(dir string) error { return os.RemoveAll(dir) }

func (inProcessDriver) Start(_ context.Context, config machine.Config) (machine.Machine, error) {
	if strings.HasPrefix(config.Launch.GetWorkdir(), "/usr") {
		return nil, errors.New("read-only file system")
	}
	file, err := config.Listener.File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	m := &inProcess{&http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}, make(chan struct{})}
	go func() {
		defer close(m.exited)
		_ = m.server.Serve(listener)
	}()
	return m, nil
}

func (*inProcess) Pause(context.Context) error { return nil }
func (*inProcess) Resume() error               { return nil }
func (*inProcess) SetHostPorts([]uint16) error { return nil }
func (m *inProcess) Kill()                     { m.server.Close() }

func (m *inProcess) Wait() string {
	<-m.exited
	return "its server ended"
}

func (*inProcess) Save(_ context.Context, dir string) error {
	return os.MkdirAll(filepath.Join(dir, control.TreeDir, "home"), 0o755)
}

func (*inProcess) Usage(context.Context) (*controlv1.MeasureResponse, error) {
	return &controlv1.MeasureResponse{MemoryBytes: 1}, nil
}

// watched wraps a machine of either kind. It shows whether the machine is paused, and holds
// each Save up until the test lets it go, as a large snapshot would.
type watched struct {
	machine.Driver
	machine.Machine
	paused        atomic.Bool
	saving, saved chan struct{}
}

func (w *watched) Start(ctx context.Context, config machine.Config) (_ machine.Machine, err error) {
	w.Machine, err = w.Driver.Start(ctx, config)
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (w *watched) Pause(ctx context.Context) error {
	w.paused.Store(true)
	return w.Machine.Pause(ctx)
}

func (w *watched) Resume() error {
	w.paused.Store(false)
	return w.Machine.Resume()
}

func (w *watched) Save(ctx context.Context, dir string) error {
	close(w.saving)
	select {
	case <-w.saved:
		return w.Machine.Save(ctx, dir)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sandbox is a supervisor under test, and its client.
type sandbox struct {
	controlv1connect.SupervisorServiceClient
	t       *testing.T
	dir     string
	dirFD   int
	machine *watched
	outcome *controlv1.Outcome
	// ended waits for the supervisor, and returns its error.
	ended func() error
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func onEachMachine(t *testing.T, test func(t *testing.T, driver machine.Driver)) {
	t.Run("in process", func(t *testing.T) { test(t, inProcessDriver{}) })
	t.Run("namespaces", func(t *testing.T) { test(t, namespaces.Driver{}) })
}

func start(t *testing.T, driver machine.Driver, workdir string) *sandbox {
	return startWith(t, driver, workdir, nil, func(w *watched) machine.Driver { return w })
}

func startWith(t *testing.T, driver machine.Driver, workdir string, lifecycle *controlv1.Lifecycle, wrap func(*watched) machine.Driver) *sandbox {
	s := &sandbox{t: t, dir: filepath.Join(t.TempDir(), "local", "sandboxes", "0123")}
	check(t, os.MkdirAll(s.dir, 0o700))
	dir, err := os.Open(s.dir)
	check(t, err)
	s.dirFD = int(dir.Fd())
	s.machine = &watched{Driver: driver, saving: make(chan struct{}), saved: make(chan struct{})}
	s.SupervisorServiceClient = controlv1connect.NewSupervisorServiceClient(s.clientOf(control.SupervisorSocket), "http://localhost")

	ours, theirs, err := handshake.Pair()
	check(t, err)
	defer ours.Close()
	result := make(chan error, 1)
	go func() { result <- supervisor.Run(t.Context(), wrap(s.machine), s.dirFD, theirs) }()
	s.ended = sync.OnceValue(func() error { return <-result })
	t.Cleanup(func() {
		_ = s.ended()
		dir.Close()
	})

	uid, gid := os.Geteuid(), os.Getegid()
	if uid == 0 {
		uid, gid = 65530, 65530
	}
	s.outcome, err = orders.Give(ours, &controlv1.LocalLaunch{
		Id: "0123", Dir: s.dir, HostUid: uint32(uid), HostGid: uint32(gid), Account: "user", Lifecycle: lifecycle,
		Launch: &controlv1.Launch{Version: control.Version, Token: "token", Workdir: workdir, Deadline: in(time.Hour)},
	})
	check(t, err)
	if strings.Contains(s.outcome.GetMessage(), "the kernel refused") && os.Getenv("CI") != "true" {
		t.Skipf("this machine cannot run local sandboxes: %s", s.outcome.GetMessage())
	}
	return s
}

func startReady(t *testing.T, driver machine.Driver) *sandbox {
	s := start(t, driver, "/home/user")
	if !s.outcome.GetReady() {
		t.Fatal(s.outcome)
	}
	return s
}

func in(d time.Duration) *timestamppb.Timestamp { return timestamppb.New(time.Now().Add(d)) }

func (s *sandbox) clientOf(socket string) *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", stage.FDPath(s.dirFD)+"/"+socket)
	}}}
}

func (s *sandbox) record() *controlv1.LocalRecord {
	content, err := os.ReadFile(filepath.Join(s.dir, control.RecordFile))
	check(s.t, err)
	record := &controlv1.LocalRecord{}
	check(s.t, proto.Unmarshal(content, record))
	return record
}

func (s *sandbox) expectGone(reason string) {
	s.t.Helper()
	check(s.t, s.ended())
	if _, err := os.Stat(s.dir); err == nil {
		s.t.Error("the sandbox's directory is left")
	}
	records, _ := filepath.Glob(control.EndedEventsDir(s.dir) + "/*/0123")
	if len(records) != 1 {
		s.t.Fatalf("the event records are %v", records)
	}
	if content, _ := os.ReadFile(records[0]); !strings.Contains(string(content), reason) {
		s.t.Errorf("the record lacks %q: %q", reason, content)
	}
}

// beginSave returns once a snapshot is in progress.
func (s *sandbox) beginSave() (dir string, result <-chan error) {
	dir = s.t.TempDir()
	done := make(chan error, 1)
	go func() {
		_, err := s.Save(s.t.Context(), &controlv1.SaveRequest{Dir: dir})
		done <- err
	}()
	<-s.machine.saving
	return dir, done
}

func (s *sandbox) setPaused(paused bool) {
	s.t.Helper()
	_, err := s.SetPaused(s.t.Context(), &controlv1.SetPausedRequest{Paused: paused})
	check(s.t, err)
	if s.record().GetPaused() != paused {
		s.t.Errorf("the record does not say paused=%v", paused)
	}
}

func TestServesUntilKilled(t *testing.T) {
	onEachMachine(t, func(t *testing.T, driver machine.Driver) {
		s := startReady(t, driver)
		reply, err := s.clientOf(control.ServerSocket).Get("http://localhost/health")
		check(t, err)
		reply.Body.Close()
		usage, err := s.Measure(t.Context(), &controlv1.MeasureRequest{})
		check(t, err)
		if reply.StatusCode != http.StatusOK || usage.GetMemoryBytes() == 0 || s.record().GetToken() != "token" {
			t.Errorf("status %d, usage %v, record %v", reply.StatusCode, usage, s.record())
		}
		_, err = s.Kill(t.Context(), &controlv1.KillRequest{})
		check(t, err)
		s.expectGone("it was killed")
	})
}

// sleepless is a machine of the kind that is paused on disk, on a disk that is full.
type sleepless struct{ *watched }

func (m sleepless) Start(ctx context.Context, config machine.Config) (machine.Machine, error) {
	_, err := m.watched.Start(ctx, config)
	return m, err
}

func (sleepless) Sleep(context.Context) error { return syscall.ENOSPC }
func (sleepless) WakeWarning() string         { return "" }
func (sleepless) DropMemory() error           { return nil }

var _ machine.Sleeper = sleepless{}

func TestAFullDiskAtTheDeadlineLosesNoSandbox(t *testing.T) {
	lifecycle := &controlv1.Lifecycle{PauseAtDeadline: true, KeepPaused: durationpb.New(time.Hour), Lifetime: durationpb.New(time.Hour)}
	s := startWith(t, inProcessDriver{}, "/home/user", lifecycle, func(w *watched) machine.Driver { return sleepless{w} })
	_, err := s.MoveDeadline(t.Context(), &controlv1.MoveDeadlineRequest{Deadline: in(0)})
	check(t, err)
	for !s.record().GetPaused() { // reading it fails the test if the sandbox ends
		time.Sleep(time.Millisecond)
	}
	if !s.machine.paused.Load() {
		t.Error("the machine runs")
	}
	s.setPaused(false)
	_, err = s.Kill(t.Context(), &controlv1.KillRequest{})
	check(t, err)
	s.expectGone("paused in memory")
}

func TestEndsWithItsMachine(t *testing.T) {
	onEachMachine(t, func(t *testing.T, driver machine.Driver) {
		s := startReady(t, driver)
		s.machine.Kill()
		s.expectGone("its server ended")
	})
}

func TestFailedStartLeavesNothing(t *testing.T) {
	onEachMachine(t, func(t *testing.T, driver machine.Driver) {
		s := start(t, driver, "/usr/nope")
		if err := control.OutcomeError(s.outcome); !errors.Is(err, contract.ErrSandboxCreation) || !strings.Contains(err.Error(), "read-only") {
			t.Errorf("got %v", err)
		}
		if _, err := os.Stat(s.dir); err == nil || s.ended() == nil {
			t.Error("the directory is left, or the supervisor reports no error")
		}
	})
}

func TestLongSnapshotHoldsUpNoOtherCall(t *testing.T) {
	onEachMachine(t, func(t *testing.T, driver machine.Driver) {
		s := startReady(t, driver)
		_, result := s.beginSave()

		_, err := s.MoveDeadline(t.Context(), &controlv1.MoveDeadlineRequest{Deadline: in(48 * time.Hour)})
		check(t, err)
		_, err = s.SetNetwork(t.Context(), &controlv1.SetNetworkRequest{Network: &controlv1.Network{Off: true}})
		check(t, err)
		_, err = s.Measure(t.Context(), &controlv1.MeasureRequest{})
		check(t, err)
		now, err := s.Describe(t.Context(), &controlv1.DescribeRequest{})
		check(t, err)
		if d := now.GetDescription(); !d.GetNetwork().GetOff() || time.Until(d.GetLaunch().GetDeadline().AsTime()) < 47*time.Hour {
			t.Errorf("the changes were not made: %v", d)
		}
		s.setPaused(true)
		s.setPaused(false)
		if !s.machine.paused.Load() {
			t.Error("a resume let the machine run during its snapshot")
		}

		s.setPaused(true)
		close(s.machine.saved)
		check(t, <-result)
		if !s.machine.paused.Load() {
			t.Error("the end of the snapshot undid the user's pause")
		}
		s.setPaused(false)
		if s.machine.paused.Load() {
			t.Error("the machine is still paused")
		}
	})
}

func TestSnapshotInProgressOutlastsTheDeadline(t *testing.T) {
	onEachMachine(t, func(t *testing.T, driver machine.Driver) {
		s := startReady(t, driver)
		dir, result := s.beginSave()
		_, err := s.MoveDeadline(t.Context(), &controlv1.MoveDeadlineRequest{Deadline: in(0)})
		check(t, err)
		s.machine.Wait()
		if _, err := s.Describe(t.Context(), &controlv1.DescribeRequest{}); !errors.Is(wire.FromRPCError(err), contract.ErrSandboxNotFound) {
			t.Errorf("a call after the deadline: %v", err)
		}

		close(s.machine.saved)
		check(t, <-result)
		_, err = os.Stat(filepath.Join(dir, control.TreeDir, "home"))
		check(t, err)
		s.expectGone("it reached its deadline")
	})
}

func TestKillEndsASnapshotInProgress(t *testing.T) {
	onEachMachine(t, func(t *testing.T, driver machine.Driver) {
		s := startReady(t, driver)
		_, result := s.beginSave()
		_, err := s.Kill(t.Context(), &controlv1.KillRequest{})
		check(t, err)
		if err := <-result; !errors.Is(wire.FromRPCError(err), contract.ErrSandboxNotFound) {
			t.Errorf("the snapshot: %v", err)
		}
		s.expectGone("it was killed")
	})
}
