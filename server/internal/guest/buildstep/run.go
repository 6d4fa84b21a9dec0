package buildstep

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract/control"
)

// These lie on a mount of the sandbox's, and so are in no layer.
const (
	scriptFile    = "/dev/shm/abx-script"
	aptConfigFile = "/dev/shm/abx-apt.conf"
)

// run returns the command's exit status, once no process that it started is left.
func run(step control.BuildStep) (int, error) {
	cmd, err := newCommand(step)
	if err != nil {
		return 0, err
	}
	// A daemon that the command leaves behind then becomes a child of this process.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return 0, os.NewSyscallError("prctl", err)
	}
	output, theirOutput, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	// Any account must be able to open /dev/stdout.
	if err := theirOutput.Chmod(0o666); err != nil {
		return 0, err
	}
	cmd.Stdout, cmd.Stderr = theirOutput, theirOutput
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	theirOutput.Close()
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(os.Stderr, output) // it fails only if the build has been given up
	}()
	status, err := reapUntil(cmd.Process.Pid)
	if err != nil {
		return 0, err
	}
	if err := endChildren(); err != nil {
		return 0, err
	}
	<-copied
	if status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return status.ExitStatus(), nil
}

func newCommand(step control.BuildStep) (*exec.Cmd, error) {
	if step.Script != "" {
		if err := os.WriteFile(scriptFile, []byte(step.Script), 0o755); err != nil {
			return nil, err
		}
		step.Args = []string{scriptFile}
	}
	if len(step.Args) == 0 {
		return nil, errors.New("there is no command")
	}
	env := proxyEnv(step.Env)
	attr := &syscall.SysProcAttr{Setsid: true}
	if step.OneID {
		// apt would switch to its download user, whom the sandbox lacks.
		if err := os.WriteFile(aptConfigFile, []byte("APT::Sandbox::User \"root\";\n"), 0o644); err != nil {
			return nil, err
		}
		env = append(env, "APT_CONFIG="+aptConfigFile)
	} else {
		attr.Credential = &syscall.Credential{Uid: step.UID, Gid: step.GID, Groups: step.Groups}
	}

	// exec.Command looks for the program in this process's directory and PATH.
	if err := os.Chdir(step.Dir); err != nil {
		return nil, err
	}
	for _, entry := range step.Env {
		if searchPath, ok := strings.CutPrefix(entry, "PATH="); ok {
			if err := os.Setenv("PATH", searchPath); err != nil {
				return nil, err
			}
		}
	}
	cmd := exec.Command(step.Args[0], step.Args[1:]...)
	cmd.Env, cmd.SysProcAttr = slices.Concat(env, step.Env), attr
	return cmd, nil
}

// proxyEnv returns the only variables that a command gets from the sandbox: those that lead to its
// proxy. One that the build sets too, in either letter case, is left out.
func proxyEnv(own []string) []string {
	nameOf := func(entry string) string {
		name, _, _ := strings.Cut(entry, "=")
		return strings.ToUpper(name)
	}
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		isReplaced := slices.ContainsFunc(own, func(other string) bool { return nameOf(other) == nameOf(entry) })
		return isReplaced || !strings.HasSuffix(nameOf(entry), "_PROXY")
	})
}

// reapUntil collects orphans as init would, since a script may wait for a daemon's pid to go.
func reapUntil(pid int) (unix.WaitStatus, error) {
	for {
		var status unix.WaitStatus
		ended, err := unix.Wait4(-1, &status, 0, nil)
		if ended == pid || err != nil && !errors.Is(err, unix.EINTR) {
			return status, os.NewSyscallError("wait", err)
		}
	}
}

// endChildren kills this process's children, and then theirs, as each becomes its own.
func endChildren() error {
	parentLine := "\nPPid:\t" + strconv.Itoa(os.Getpid()) + "\n"
	for {
		if _, err := unix.Wait4(-1, nil, unix.WNOHANG, nil); errors.Is(err, unix.ECHILD) {
			return nil
		}
		processes, err := os.ReadDir("/proc")
		if err != nil {
			return err
		}
		for _, process := range processes {
			pid, err := strconv.Atoi(process.Name())
			if err != nil {
				continue
			}
			if status, _ := os.ReadFile("/proc/" + process.Name() + "/status"); strings.Contains(string(status), parentLine) {
				if err := unix.Kill(pid, unix.SIGKILL); err != nil {
					return os.NewSyscallError("kill", err)
				}
				_, _ = unix.Wait4(pid, nil, 0, nil) // or the next round collects it
			}
		}
	}
}
