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
	// Cgroups are the files to which a command writes "0" to come under the limits.
	Cgroups []*os.File
	// OOMEvents is the cgroup file that counts out-of-memory kills, or nil.
	OOMEvents *os.File
}

// inherited returns the files that the server keeps, in the order of their descriptors.
func (f *Files) inherited() []*os.File {
	all := append([]*os.File{f.Listener, f.Starter}, f.Cgroups...)
	return slices.DeleteFunc(append(all, f.OOMEvents), func(file *os.File) bool { return file == nil })
}

// Close closes all but the log.
func (f *Files) Close() {
	for _, file := range f.inherited() {
		file.Close()
	}
}

// Built is a sandbox in which the server has been executed.
type Built struct {
	// Init is the first process. Killing it ends everything in the sandbox.
	Init *os.Process
	// Files are descriptors from inside, which the caller now owns.
	Files map[handshake.File]int
}

const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// firstExtraFD is the descriptor that a child gets for the first of exec.Cmd.ExtraFiles.
const firstExtraFD = 3

// setupCapabilities hold only in the new user namespace, and only until the server starts.
var setupCapabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_SETGID, unix.CAP_SETUID,
	unix.CAP_SETPCAP, unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN, unix.CAP_MKNOD, unix.CAP_SETFCAP,
}

// Start builds the sandbox and returns once the server has been executed in it. It calls
// admit with the first process's id before that does anything. The sandbox dies with the
// calling thread, which must therefore be locked.
//
// An error from inside, or a refusal by the kernel, is a [*handshake.Failure].
func Start(plan Plan, files Files, admit func(pid int) error) (*Built, error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	extra := files.inherited()
	o := &order{Plan: plan, Binary: binary, Trees: map[string]int{}, Inherited: len(extra), Shifted: plan.HostUID != os.Geteuid()}
	confinement := layout.Confinement{Cgroups: len(files.Cgroups), CountsOOM: files.OOMEvents != nil}
	o.Env = append(slices.Clone(plan.Env), layout.ConfinementEnv+"="+confinement.String())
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
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:                 namespaces,
		UidMappings:                []syscall.SysProcIDMap{{ContainerID: ID, HostID: plan.HostUID, Size: 1}},
		GidMappings:                []syscall.SysProcIDMap{{ContainerID: ID, HostID: plan.HostGID, Size: 1}},
		GidMappingsEnableSetgroups: o.Shifted,
		AmbientCaps:                setupCapabilities,
		Setsid:                     true,
	}
	err = cmd.Start()
	theirLink.Close()
	if err != nil {
		return nil, refused("to create the namespaces", errors.Unwrap(err))
	}

	handed, err := direct(link, o, func() error { return admit(cmd.Process.Pid) })
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, err
	}
	return &Built{Init: cmd.Process, Files: handed}, nil
}

// direct takes a builder that has just been started through the handshake. What comes
// before the plan is sent overlaps with the start of the builder's Go runtime.
func direct(link *os.File, o *order, admit func() error) (map[handshake.File]int, error) {
	if o.HostSystem {
		o.SharedEtc = sharedEtc()
	}
	if err := makeDirs(o.Plan); err != nil {
		return nil, err
	}
	if err := admit(); err != nil {
		return nil, err
	}
	if err := handshake.SendPlan(link, o); err != nil {
		return nil, fmt.Errorf("send the plan: %w", err)
	}
	var handed map[handshake.File]int
	for {
		report, err := handshake.ReceiveReport(link)
		switch {
		case errors.Is(err, io.EOF) && handed != nil:
			return handed, nil
		case err != nil:
			return nil, fmt.Errorf("the sandbox's first process ended during set-up: %w", err)
		case report.Failure != nil:
			return nil, report.Failure
		}
		handed = report.Files
	}
}

func makeDirs(plan Plan) error {
	for _, name := range []string{ChangesDir, workDir, rootDir} {
		dir := filepath.Join(plan.Dir, name)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		if err := os.Chown(dir, plan.HostUID, plan.HostGID); err != nil {
			return err
		}
	}
	return nil
}

// refused describes a failure that the kernel or its configuration causes, whatever the plan.
func refused(what string, err error) error {
	return &handshake.Failure{Cause: handshake.Refused, Text: fmt.Sprintf("the kernel refused %s: %v", what, err)}
}
