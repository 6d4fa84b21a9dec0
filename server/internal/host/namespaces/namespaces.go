// Package namespaces is the [machine.Machine] that shares the host's kernel: a set of
// namespaces under seccomp and Landlock, with cgroups if the sandbox has limits.
package namespaces

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/capture"
	"github.com/agent-sandbox-go/abx/server/internal/host/cgroup"
	"github.com/agent-sandbox-go/abx/server/internal/host/idmap"
	"github.com/agent-sandbox-go/abx/server/internal/host/layer"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
	"github.com/agent-sandbox-go/abx/server/internal/host/namespaces/builder"
)

// cgroupsFile lists a sandbox's cgroups, a line each. It is written before they are made.
const cgroupsFile = "cgroups"

// Driver starts machines of this kind.
type Driver struct{}

// Remove implements [machine.Driver].
func (Driver) Remove(dir string) error {
	builder.DiscardUnused() // the start may have failed before it got that far
	if listed, err := os.ReadFile(filepath.Join(dir, cgroupsFile)); err == nil && len(listed) > 0 {
		if err := cgroup.Remove(context.Background(), strings.Split(string(listed), "\n")); err != nil {
			return err
		}
	}
	return layer.Remove(dir)
}

// sandbox is a running machine.
type sandbox struct {
	description *controlv1.LocalLaunch
	ids         idmap.Map
	// image is the tree of the image that the sandbox runs on, or "".
	image string
	// changes is the directory that takes the sandbox's writes. If isWhole, it holds all its files.
	changes string
	isWhole bool
	origin  origin
	// capture is nil where the kernel lacks what it needs, and noCapture then says what.
	capture   *capture.Capture
	noCapture error

	// init is the first process. When it dies, the kernel kills all the others.
	init  *builder.Process
	procs procFS
	group *cgroup.Group // nil without limits
	// stopped lists the processes that a pause has stopped by signal, in order.
	stopped []string

	exited chan struct{}
	reason string // set before exited is closed
}

var _ machine.Machine = (*sandbox)(nil)

// watch waits for the first process, and works out why it ended.
func (s *sandbox) watch() {
	defer close(s.exited)
	defer cgroup.ReleaseLogin()
	status, err := s.init.Wait()
	if err != nil {
		s.reason = fmt.Sprintf("its server was lost (%v)", err)
		return
	}
	switch {
	case status.Signal() == syscall.SIGKILL && s.group != nil && s.group.ServerRanOutOfMemory():
		s.reason = "its server ran out of memory"
	case status.Signaled():
		s.reason = fmt.Sprintf("its server ended (signal: %v)", status.Signal())
	default:
		s.reason = fmt.Sprintf("its server ended (exit status %d)", status.ExitStatus())
	}
}

func (s *sandbox) Wait() string {
	<-s.exited
	return s.reason
}

func (s *sandbox) Kill() {
	s.init.Kill()
	if s.group != nil {
		_ = s.group.Thaw() // on cgroup v1 a frozen process does not die
	}
}

func (s *sandbox) Pause(ctx context.Context) error {
	if s.group != nil {
		return s.group.Freeze(ctx)
	}
	return s.stopBySignal(ctx)
}

func (s *sandbox) Resume() error {
	if s.group != nil {
		return s.group.Thaw()
	}
	return s.continueBySignal()
}

func (s *sandbox) Save(ctx context.Context, dir string) error {
	if err := s.ids.WriteNote(dir); err != nil {
		return err
	}
	if s.isWhole {
		return layer.SaveWhole(ctx, s.ids, treeIn(dir), s.changes, s.image)
	}
	return layer.Save(ctx, s.ids, treeIn(dir), s.changes, treeIn(s.description.GetSnapshotDir()), s.image)
}

func (s *sandbox) Usage(ctx context.Context) (*controlv1.MeasureResponse, error) {
	processes, err := s.procs.list()
	if err != nil {
		return nil, err
	}
	usage := &controlv1.MeasureResponse{}
	for _, p := range processes {
		usage.CpuSeconds += p.cpuSeconds
		usage.MemoryBytes += s.procs.memory(p.pid)
	}
	usage.DiskBytes, err = layer.Size(ctx, s.ids, s.changes)
	return usage, err
}

// treeIn returns the files of an image or a snapshot, or "" if there is none.
func treeIn(dir string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, control.TreeDir)
}
