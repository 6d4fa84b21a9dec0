package builder

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"

	"github.com/agent-sandbox-go/abx/server/internal/handshake"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

// Files are the descriptors that a sandbox starts with.
type Files struct {
	// Log takes the server's output.
	Log *os.File
	// Listener and Starter become the server's layout.ListenerFD and layout.StarterFD.
	Listener, Starter *os.File
	// ServerCgroups and CommandCgroups are the files to which each writes "0" to enter its cgroups.
	ServerCgroups, CommandCgroups []*os.File
	// OOMEvents is the cgroup file that counts out-of-memory kills, or nil.
	OOMEvents *os.File
	// Trees are mounts that the supervisor has cloned, by their place inside. The builder clones the rest.
	Trees map[string]*os.File
}

// inherited returns the files that the server keeps, in the order of their descriptors, from 1.
func (f *Files) inherited() []*os.File {
	all := append([]*os.File{f.Log, f.Log, f.Listener, f.Starter}, f.CommandCgroups...)
	if f.OOMEvents != nil {
		all = append(all, f.OOMEvents)
	}
	return all
}

// Close closes all but the log.
func (f *Files) Close() {
	for _, file := range slices.Concat(f.inherited()[2:], f.ServerCgroups) {
		file.Close()
	}
	for _, file := range f.Trees {
		file.Close()
	}
}

// Build has the builder put the sandbox together, and returns once the server has been executed in
// it. The report has descriptors from inside, which the caller now owns.
//
// An error from inside is a [*handshake.Failure].
func (p *Process) Build(plan Plan, files Files) (*handshake.Report, error) {
	defer p.link.Close()
	handed := files.inherited()
	o := &order{Plan: plan, Inherited: len(handed), ServerCgroups: len(files.ServerCgroups), CommandCgroups: len(files.CommandCgroups)}
	if o.Inherited >= reservedFDs {
		return nil, fmt.Errorf("the server cannot inherit %d descriptors", o.Inherited)
	}
	confinement := layout.Confinement{Cgroups: o.CommandCgroups, CountsOOM: files.OOMEvents != nil}
	o.Env = append(slices.Clone(plan.Env), layout.ConfinementEnv+"="+confinement.String())
	handed = append(handed, files.ServerCgroups...)
	for target, tree := range files.Trees {
		o.Trees, handed = append(o.Trees, target), append(handed, tree)
	}
	descriptors := make([]int, len(handed))
	for i, file := range handed {
		descriptors[i] = int(file.Fd())
	}
	err := handshake.SendPlan(p.link, o, descriptors...)
	runtime.KeepAlive(handed)
	if err != nil {
		return nil, fmt.Errorf("send the plan: %w", err)
	}
	var built *handshake.Report
	for {
		report, err := handshake.ReceiveReport(p.link)
		switch {
		case errors.Is(err, io.EOF) && built != nil:
			return built, nil
		case err != nil:
			return nil, fmt.Errorf("the sandbox's first process ended during set-up: %w", err)
		case report.Failure != nil:
			return nil, report.Failure
		}
		built = &report
	}
}

// Refused describes a failure that the kernel or its configuration causes, whatever the plan.
func Refused(what string, err error) error {
	return &handshake.Failure{Cause: handshake.Refused, Text: fmt.Sprintf("the kernel refused %s: %v", what, err)}
}
