package sudo

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/guest/commandstage"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// runInUserNamespace runs the job in a child, since a process with threads cannot enter a new
// user namespace itself. The child keeps this process's terminal, limits and confinement.
// It returns only if the child does not start.
func (j job) runInUserNamespace(env []string) error {
	if j.UID == 0 {
		if err := commandstage.IgnoreChown().Install(); err != nil {
			return err
		}
	}
	signals := catchSignals()
	child, err := os.StartProcess(stage.Self, stage.Args(jobStage, j.stageArgs()...), &os.ProcAttr{
		Env: env, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr},
		Sys: &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWUSER, Pdeathsig: unix.SIGKILL,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: j.UID, HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: j.GID, HostID: os.Getegid(), Size: 1}},
		},
	})
	if err != nil {
		return fmt.Errorf("make a user namespace: %w", err)
	}
	go func() {
		for sig := range signals {
			// A key on the terminal has signalled the child too, which is in the same process group.
			if isKey := sig == unix.SIGINT || sig == unix.SIGQUIT; !isKey || !inForeground() {
				_ = child.Signal(sig) // or it has ended
			}
		}
	}()
	state, err := child.Wait()
	if err != nil {
		return err
	}
	exitLike(state.Sys().(syscall.WaitStatus))
	return nil
}
