package builder

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/handshake"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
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
}

// inherited returns the files that the server keeps, in the order of their descriptors.
func (f *Files) inherited() []*os.File {
	all := append([]*os.File{f.Listener, f.Starter}, f.CommandCgroups...)
	return slices.DeleteFunc(append(all, f.OOMEvents), func(file *os.File) bool { return file == nil })
}

// Close closes all but the log.
func (f *Files) Close() {
	for _, file := range append(f.inherited(), f.ServerCgroups...) {
		file.Close()
	}
}

// Built is a sandbox in which the server has been executed.
type Built struct {
	// Init is the first process. Killing it ends everything in the sandbox.
	Init *os.Process
	// Report has descriptors from inside, which the caller now owns.
	handshake.Report
}

// namespaces are those that the builder starts in. It makes the cgroup namespace itself.
const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS

// firstExtraFD is the descriptor that a child gets for the first of exec.Cmd.ExtraFiles.
const firstExtraFD = 3

// setupCapabilities hold only in the new user namespace, and only until the server starts.
var setupCapabilities = append([]uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_MKNOD}, serverCapabilities...)

// Start builds the sandbox and returns once the server has been executed in it. The sandbox
// dies with the calling thread, which must therefore be locked.
//
// An error from inside, or a refusal by the kernel, is a [*handshake.Failure].
func Start(plan Plan, files Files) (*Built, error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	extra := files.inherited()
	o := &order{Plan: plan, Binary: binary, Trees: map[string]int{}, Inherited: len(extra), Shifted: plan.IDs.Shifted()}
	o.CommandCgroups = len(files.CommandCgroups)
	confinement := layout.Confinement{Cgroups: o.CommandCgroups, CountsOOM: files.OOMEvents != nil}
	o.Env = append(slices.Clone(plan.Env), layout.ConfinementEnv+"="+confinement.String())
	for _, entrance := range files.ServerCgroups {
		o.ServerCgroups = append(o.ServerCgroups, firstExtraFD+len(extra))
		extra = append(extra, entrance)
	}
	if o.Shifted {
		trees, err := cloneTrees(o)
		for target, tree := range trees {
			defer tree.Close()
			o.Trees[target] = firstExtraFD + len(extra)
			extra = append(extra, tree)
		}
		if err != nil {
			return nil, err
		}
	}

	link, theirLink, err := handshake.Pair()
	if err != nil {
		return nil, err
	}
	defer link.Close()
	cmd := stage.Command(builderStage)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirLink, files.Log, files.Log
	cmd.ExtraFiles = extra
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, AmbientCaps: setupCapabilities, Setsid: true}
	err = plan.IDs.Start(cmd)
	theirLink.Close()
	if err != nil {
		return nil, refused("to create the namespaces", errors.Unwrap(err))
	}

	report, err := direct(link, o, cmd.Process.Pid)
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, err
	}
	return &Built{Init: cmd.Process, Report: *report}, nil
}

// direct takes a builder that has just been started through the handshake. What comes
// before the plan is sent overlaps with the start of the builder's Go runtime.
func direct(link *os.File, o *order, pid int) (*handshake.Report, error) {
	if o.HostSystem {
		o.SharedEtc = sharedEtc()
	}
	if err := makeDirs(o.Plan); err != nil {
		return nil, err
	}
	if err := o.IDs.Finish(pid); err != nil {
		return nil, err
	}
	if err := handshake.SendPlan(link, o); err != nil {
		return nil, fmt.Errorf("send the plan: %w", err)
	}
	var built *handshake.Report
	for {
		report, err := handshake.ReceiveReport(link)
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

func makeDirs(plan Plan) error {
	names := []string{ChangesDir, workDir, rootDir}
	if plan.DiskBytes > 0 {
		names = append(names, diskDir)
	}
	for _, name := range names {
		dir := filepath.Join(plan.Dir, name)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		if err := os.Chown(dir, plan.IDs.Users.Host, plan.IDs.Groups.Host); err != nil {
			return err
		}
	}
	return nil
}

// refused describes a failure that the kernel or its configuration causes, whatever the plan.
func refused(what string, err error) error {
	return &handshake.Failure{Cause: handshake.Refused, Text: fmt.Sprintf("the kernel refused %s: %v", what, err)}
}
