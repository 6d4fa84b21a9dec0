// Package microvm is the [machine.Machine] with a kernel of its own: QEMU, with memory, three disks,
// a console and two serial ports, and nothing else.
//
// A machine always runs from a snapshot, whose files it maps and never changes. What it writes is
// its own: private pages, and a temporary disk that goes with QEMU. So copies share all the rest,
// and a QEMU that dies leaves nothing. A first boot is the same, from a snapshot that is all zeros.
package microvm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/host/cgroup"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// sleepDir, in a sandbox's directory, is the snapshot of its latest pause.
const sleepDir = "sleep"

// closePortsPatience is how long new rules wait for a guest to give up the host ports that they close.
const closePortsPatience = 2 * time.Second

// vm is a sandbox's machine. It has no QEMU while it is asleep, and a new one after that.
type vm struct {
	config machine.Config
	proxy  *streamListener

	// changing is held for a whole Pause, Resume, Save or Sleep.
	changing    sync.Mutex
	wakeWarning string
	// isPausedInStall says that the guest could not be asked to make itself fit to be saved.
	isPausedInStall bool

	mu        sync.Mutex
	qemu      *qemu
	link      *link // outlasts a sleep, and so do the connections on it
	hostPorts []uint16
	isPaused  bool
	// linked is closed when there first is a link.
	linked chan struct{}
	// earlierCPU is the time that the QEMUs before this one have used.
	earlierCPU float64
	// saves counts those in progress. A Kill lets them finish, since the guest stands still.
	saves    int
	isKilled bool

	ending sync.Once
	ended  chan struct{}
	reason string // set before ended is closed
}

var _ interface {
	machine.Machine
	machine.Sleeper
	machine.ChangeLister
} = (*vm)(nil)

// Start is [machine.Driver]'s, for a description that asks for a virtual machine.
func Start(ctx context.Context, config machine.Config) (machine.Machine, error) {
	d := config.Description
	v := &vm{config: config, proxy: newStreamListener(), hostPorts: config.HostPorts, linked: make(chan struct{}), ended: make(chan struct{})}
	completeEnv(config)
	if warning := cgroup.OutliveLogin(ctx, "abx-"+d.GetId(), time.Until(d.GetLaunch().GetDeadline().AsTime()), false); warning != "" {
		config.Warn(warning)
	}
	listener, err := copyListener(config.Listener)
	if err == nil {
		err = v.begin(ctx)
	}
	if err != nil {
		v.end("")
		return nil, startError(err)
	}
	go v.serveClients(listener)
	go func() { _ = config.Egress.Serve(v.proxy) }()
	return v, nil
}

func (v *vm) begin(ctx context.Context) error {
	d := v.config.Description
	if d.GetMicrovm().GetAsleep() {
		v.isPaused = true
		return nil
	}
	if d.GetSnapshotDir() == "" {
		return v.startFromBoot(ctx)
	}
	warning, err := v.startFrom(ctx, d.GetSnapshotDir())
	if warning != "" {
		v.config.Warn(warning)
	}
	return err
}

func copyListener(listener *net.UnixListener) (net.Listener, error) {
	file, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return net.FileListener(file)
}

func (v *vm) current() (*qemu, *link) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.qemu, v.link
}

// adopt makes a guest that is ready the machine's own. From here on, its end is the sandbox's.
func (v *vm) adopt(q *qemu, l *link) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.isKilled {
		q.kill()
	}
	if v.link == nil {
		close(v.linked)
	}
	v.qemu, v.link, v.isPaused = q, l, false
	q.reportStall.Store(&v.config.HitLimit)
	go func() {
		reason := q.wait()
		q.from.close()
		if current, _ := v.current(); current == q {
			v.end(reason)
		}
	}()
}

func (v *vm) end(reason string) {
	v.ending.Do(func() {
		v.reason = reason
		cgroup.ReleaseLogin()
		close(v.ended)
	})
}

func (v *vm) Wait() string {
	<-v.ended
	return v.reason
}

func (v *vm) Kill() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.isKilled = true
	v.killIfDue()
}

// killIfDue needs mu.
func (v *vm) killIfDue() {
	switch {
	case !v.isKilled || v.saves > 0:
	case v.qemu == nil:
		v.end("it was killed")
	default:
		v.qemu.kill()
	}
}

func (v *vm) Pause(ctx context.Context) error {
	v.changing.Lock()
	defer v.changing.Unlock()
	v.mu.Lock()
	q, l := v.qemu, v.link
	v.isPaused = true
	v.mu.Unlock()
	if q == nil {
		return nil
	}
	if v.isPausedInStall = q.isStalled(); v.isPausedInStall {
		return q.explain(q.setStopped(true))
	}
	return q.explain(pause(ctx, q, l))
}

func pause(ctx context.Context, q *qemu, l *link) error {
	if err := l.hold(ctx); err != nil {
		return err
	}
	return q.setStopped(true)
}

func (v *vm) Resume() error {
	v.changing.Lock()
	defer v.changing.Unlock()
	v.wakeWarning = ""
	v.mu.Lock()
	q, l, isKilled := v.qemu, v.link, v.isKilled
	v.isPaused = false
	v.mu.Unlock()
	switch {
	case isKilled:
		return nil
	case q == nil:
		return v.wake(l)
	}
	if err := q.setStopped(false); err != nil || v.isPausedInStall {
		return q.explain(err)
	}
	return q.explain(l.release(v.currentHostPorts()))
}

func (v *vm) currentHostPorts() []uint16 {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.hostPorts
}

// SetHostPorts needs the guest's help only to open a port. Egress closes one, and a guest must not
// be able to put off stricter rules by keeping silent.
func (v *vm) SetHostPorts(ports []uint16) error {
	v.mu.Lock()
	opensOne := slices.ContainsFunc(ports, func(port uint16) bool { return !slices.Contains(v.hostPorts, port) })
	v.hostPorts = ports
	v.mu.Unlock()
	if opensOne {
		return v.showHostPorts()
	}
	shown := make(chan struct{})
	go func() {
		_ = v.showHostPorts()
		close(shown)
	}()
	select {
	case <-shown:
	case <-time.After(closePortsPatience):
	}
	return nil
}

func (v *vm) showHostPorts() error {
	v.changing.Lock() // a wake in progress may have read the ports already
	defer v.changing.Unlock()
	v.mu.Lock()
	q, l, isPaused := v.qemu, v.link, v.isPaused
	v.mu.Unlock()
	if isPaused || q == nil {
		return nil // the guest is told when it goes on
	}
	_, err := l.order(context.Background(), vmlink.Order{Show: &vmlink.Continue{HostPorts: v.currentHostPorts()}}, orderTimeout)
	return q.explain(err)
}

func (v *vm) Save(ctx context.Context, dir string) error {
	v.mu.Lock()
	v.saves++
	v.mu.Unlock()
	defer func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.saves--
		v.killIfDue()
	}()
	v.changing.Lock()
	defer v.changing.Unlock()
	q, _ := v.current()
	if q == nil {
		return linkSnapshot(v.sleepDir(), dir)
	}
	return blameHostDisk(v.save(ctx, q, dir))
}

func (v *vm) sleepDir() string { return filepath.Join(v.config.Description.GetDir(), sleepDir) }

func (v *vm) Sleep(ctx context.Context) error {
	v.changing.Lock()
	defer v.changing.Unlock()
	q, _ := v.current()
	if q == nil {
		return nil
	}
	// QEMU may be running from the snapshot of the pause before. It has those files open.
	if err := errors.Join(os.RemoveAll(v.sleepDir()), os.Mkdir(v.sleepDir(), 0o700)); err != nil {
		return blameHostDisk(err)
	}
	if err := v.save(ctx, q, v.sleepDir()); err != nil {
		return errors.Join(blameHostDisk(err), os.RemoveAll(v.sleepDir()))
	}
	used, _ := q.usage() // a figure that cannot be had is no reason to stay awake
	v.mu.Lock()
	v.qemu, v.earlierCPU = nil, v.earlierCPU+used.GetCpuSeconds()
	v.killIfDue()
	v.mu.Unlock()
	q.kill()
	q.wait()
	return nil
}

// DropMemory leaves an empty file in its place. The old one may have other names, in snapshots.
func (v *vm) DropMemory() error {
	v.changing.Lock()
	defer v.changing.Unlock()
	path := filepath.Join(v.sleepDir(), memoryFile)
	if err := os.WriteFile(path+".new", nil, 0o600); err != nil {
		return blameHostDisk(err)
	}
	return os.Rename(path+".new", path)
}

// wake starts a new QEMU. With the link that the old one had, the guest's connections go on.
func (v *vm) wake(l *link) (err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-v.ended:
			cancel()
		case <-ctx.Done():
		}
	}()
	if l != nil && v.continueOn(ctx, l) == nil {
		return nil
	}
	if l != nil {
		l.close()
	}
	if v.wakeWarning, err = v.startFrom(ctx, v.sleepDir()); err != nil {
		return blameHostDisk(fmt.Errorf("resume the virtual machine: %w", err))
	}
	return nil
}

func (v *vm) WakeWarning() string {
	v.changing.Lock()
	defer v.changing.Unlock()
	return v.wakeWarning
}

func (v *vm) Usage(context.Context) (*controlv1.MeasureResponse, error) {
	v.mu.Lock()
	q, earlier := v.qemu, v.earlierCPU
	v.mu.Unlock()
	if q == nil {
		return &controlv1.MeasureResponse{CpuSeconds: earlier, DiskBytes: allocated(filepath.Join(v.sleepDir(), diskFile))}, nil
	}
	usage, err := q.usage()
	if err != nil {
		return nil, q.explain(err)
	}
	usage.CpuSeconds += earlier
	return usage, nil
}
