package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
	"github.com/agent-sandbox-go/abx/server/internal/stage/stagecmd"
)

// qemu is one run of QEMU.
type qemu struct {
	from    *snapshot
	process *os.Process
	monitor *monitor
	// scratch is its work directory, and the only one that it can write.
	scratch string

	// reportStall is nil until the guest is a sandbox. Until then a full disk fails the start.
	reportStall atomic.Pointer[func(message string)]
	stopMu      sync.Mutex
	isStopped   bool // by the supervisor, as for a snapshot

	// verdict, if set, is why the supervisor has killed it.
	verdict atomic.Pointer[string]
	running context.Context
	reason  string // set before running ends
}

// loadError says why a snapshot's memory cannot be resumed, though its files can be used.
type loadError struct{ cause string }

func (e *loadError) Error() string { return e.cause }

// startQEMU returns once the guest runs.
func startQEMU(ctx context.Context, d *controlv1.LocalLaunch, from *snapshot, l *link) (*qemu, error) {
	q := &qemu{from: from, scratch: filepath.Join(d.GetDir(), "qemu")}
	if err := q.spawn(d, l); err != nil {
		return nil, err
	}
	l.qemu.Store(q)
	defer context.AfterFunc(ctx, q.kill)()
	err := q.explain(q.monitor.greet())
	if err == nil && from.devices != nil {
		err = q.load()
	}
	if err != nil {
		q.kill()
		q.wait()
		return nil, cmp.Or(ctx.Err(), err)
	}
	go q.watchStalls()
	return q, nil
}

func (q *qemu) spawn(d *controlv1.LocalLaunch, l *link) error {
	if err := errors.Join(os.MkdirAll(q.scratch, 0o700), os.Lchown(q.scratch, int(d.GetHostUid()), -1)); err != nil {
		return err
	}
	var line commandLine
	defer line.close()
	monitor, theirMonitor, monitorErr := socketPair()
	console, theirConsole, consoleErr := socketPair()
	complaints, theirComplaints, complaintsErr := os.Pipe()
	line.opened = append(line.opened, theirMonitor, theirConsole, theirComplaints)
	if err := errors.Join(monitorErr, consoleErr, complaintsErr); err != nil {
		return err
	}
	if err := line.build(d, q.from, l, theirMonitor, theirConsole); err != nil {
		return err
	}
	size := max(q.from.shape.DiskMiB, q.from.shape.MemoryMiB) << 20
	confined := confinement{
		uid: int(d.GetHostUid()), gid: int(d.GetHostGid()), parent: os.Getpid(), usesKVM: !q.from.shape.Emulated, maxFileBytes: uint64(size + size/8),
	}
	cmd := stagecmd.New(confineStage, append([]string{confined.String(), d.GetMicrovm().GetQemu()}, line.args...)...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = q.scratch, q.from.memory, theirComplaints, theirComplaints, line.files
	q.monitor = newMonitor(monitor)

	var stop context.CancelFunc
	q.running, stop = context.WithCancel(context.Background())
	started := make(chan error)
	go func() {
		// QEMU dies with the thread that starts it, so this one stays until then.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer stop()
		defer console.Close()
		defer complaints.Close()
		defer monitor.Close()
		err := cmd.Start()
		q.process = cmd.Process
		if started <- err; err != nil {
			return
		}
		var shown, said string
		var reading sync.WaitGroup
		reading.Go(func() { shown = readTail(console) })
		reading.Go(func() { said = readTail(complaints) })
		_ = cmd.Wait() // the state says it all
		reading.Wait()
		q.reason = q.whyEnded(cmd, shown, said)
	}()
	return <-started
}

func (q *qemu) whyEnded(cmd *exec.Cmd, console, complaints string) string {
	if verdict := q.verdict.Load(); verdict != nil {
		return *verdict
	}
	switch {
	case cmd.ProcessState.Success():
		return cmp.Or(lastWords(console), "its machine was shut down from inside")
	case cmd.ProcessState.Exited():
		return "its QEMU failed: " + printable(complaints[max(0, len(complaints)-1000):])
	case cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGBUS:
		return "its memory could not be read from ABX_HOME, whose file system is failing, or is a tmpfs that is full"
	}
	return fmt.Sprintf("its QEMU was ended (%v)", cmd.ProcessState)
}

// load gives a QEMU that has mapped a snapshot's memory the rest of it. The guest then runs.
func (q *qemu) load() error {
	if saved := q.from.shape.QEMU; saved != q.monitor.version {
		return &loadError{fmt.Sprintf("they were saved by QEMU %s, and this is QEMU %s", saved, q.monitor.version)}
	}
	err := q.monitor.call("getfd", words{"fdname": devicesFile}, q.from.devices, nil)
	if err == nil {
		err = q.monitor.run("migrate-incoming", words{"uri": "fd:" + devicesFile})
	}
	state := struct{ Status string }{"inmigrate"}
	for ; err == nil && state.Status == "inmigrate"; time.Sleep(time.Millisecond) {
		err = q.monitor.call("query-status", none{}, nil, &state)
	}
	if err == nil && state.Status != "running" {
		err = q.monitor.run("cont", none{})
	}
	if err != nil && q.hasEnded() && strings.HasPrefix(q.reason, "its QEMU failed") {
		return &loadError{q.reason}
	}
	return q.explain(err)
}

func (q *qemu) kill() { _ = q.process.Kill() } // it may have ended already

func (q *qemu) killBecause(reason string) {
	q.verdict.CompareAndSwap(nil, &reason)
	q.kill()
}

// wait returns once QEMU has gone, and says why.
func (q *qemu) wait() string {
	<-q.running.Done()
	return q.reason
}

// hasEnded gives a QEMU that has just dropped a connection a moment to be reaped.
func (q *qemu) hasEnded() bool {
	select {
	case <-q.running.Done():
		return true
	case <-time.After(time.Second):
		return false
	}
}

// explain replaces an error by its cause, if that is the end of QEMU.
func (q *qemu) explain(err error) error {
	if _, isCoded := errors.AsType[*contract.Error](err); err == nil || isCoded || !q.hasEnded() {
		return err
	}
	return errors.New(q.reason)
}

// whileRunning returns a context that also ends with QEMU.
func (q *qemu) whileRunning(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(q.running, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (q *qemu) proc(name string) string { return "/proc/" + strconv.Itoa(q.process.Pid) + "/" + name }

// usage is what the machine costs the host. Memory that it shares with other copies counts in part.
func (q *qemu) usage() (*controlv1.MeasureResponse, error) {
	stat, statErr := os.ReadFile(q.proc("stat"))
	rollup, rollupErr := os.ReadFile(q.proc("smaps_rollup"))
	var drives []struct {
		Device   string
		Inserted struct {
			Image struct {
				Bytes int64 `json:"actual-size"`
			}
		}
	}
	if err := errors.Join(statErr, rollupErr, q.monitor.call("query-block", none{}, nil, &drives)); err != nil {
		return nil, err
	}
	usage := &controlv1.MeasureResponse{DiskBytes: allocated(stage.FDPath(int(q.from.disk.Fd())))}
	for _, drive := range drives {
		if drive.Device == changesDrive {
			usage.DiskBytes += drive.Inserted.Image.Bytes
		}
	}
	// After the name come the state and ten more fields, and then the user and system time in ticks.
	const userTime, ticksPerSecond = 11, 100
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	for _, field := range fields[userTime : userTime+2] {
		ticks, _ := strconv.ParseFloat(field, 64) // the kernel's numbers are well formed
		usage.CpuSeconds += ticks / ticksPerSecond
	}
	_, share, _ := strings.Cut(string(rollup), "\nPss:")
	_, _ = fmt.Sscan(share, &usage.MemoryBytes)
	usage.MemoryBytes <<= 10
	return usage, nil
}
