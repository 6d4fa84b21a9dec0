package sudo

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// dial connects to the broker and reads its greeting.
func dial() (link *net.UnixConn, hello greeting, err error) {
	link, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: socketName})
	if err == nil {
		err = json.NewDecoder(link).Decode(&hello)
	}
	if err != nil {
		return nil, hello, fmt.Errorf("the sandbox's server cannot be asked, as happens inside a nested sandbox, "+
			"or if the image brings a server of an earlier release: %w", err)
	}
	return link, hello, nil
}

// runThroughBroker has the broker run the job, and stands in for the command until it ends.
// It returns only if that fails.
func (j job) runThroughBroker(link *net.UnixConn, env []string) error {
	signals := catchSignals(unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH)
	dir, err := unix.Open("/proc/self/cwd", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open the current directory: %w", err)
	}
	j.HasCallerDir = true
	files := []int{0, 1, 2, dir}

	// The command is in another session, so this terminal cannot be its controlling one. Most
	// commands do not mind. A shell does, and gets a terminal of its own. Others do not,
	// since the relay would swallow what has been typed ahead for the next command.
	var terminal *relay
	if j.isInteractiveShell() && isTerminal(0) && isTerminal(1) && inForeground() {
		if terminal, err = startRelay(); err != nil {
			return fmt.Errorf("open a terminal: %w", err)
		}
		for fd := range 3 {
			if isTerminal(fd) {
				files[fd] = int(terminal.far.Fd())
			}
		}
	}
	asked := request{Args: convert[[]byte](j.stageArgs()), Env: convert[[]byte](env), OwnsTerminal: terminal != nil}
	result, err := exchange(link, files, asked, signals, terminal)
	if terminal != nil {
		terminal.finish()
	}
	if err != nil {
		return fmt.Errorf("the sandbox's server has broken off: %w", err)
	}
	if result.Failure != "" {
		return errors.New(result.Failure)
	}
	exitLike(result.Status)
	return nil
}

// exchange sends the request, and passes on signals until the outcome comes. terminal may be nil.
func exchange(link *net.UnixConn, files []int, asked request, signals <-chan os.Signal, terminal *relay) (result outcome, err error) {
	if _, _, err := link.WriteMsgUnix([]byte{0}, unix.UnixRights(files...), nil); err != nil {
		return result, err
	}
	out := json.NewEncoder(link)
	if err := out.Encode(asked); err != nil {
		return result, err
	}
	go func() {
		for sig := range signals {
			// A failure to send shows in the wait for the outcome.
			switch {
			case sig == unix.SIGWINCH && terminal != nil:
				terminal.resize()
			case sig == unix.SIGTSTP:
				// The kernel ignores SIGTSTP in a process group with no parent in its session.
				_ = out.Encode(signalling{Signal: unix.SIGSTOP, ToGroup: true})
				_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
			case sig == unix.SIGTERM || sig == unix.SIGUSR1 || sig == unix.SIGUSR2 || sig == unix.SIGALRM:
				_ = out.Encode(signalling{Signal: sig.(syscall.Signal)})
			default:
				_ = out.Encode(signalling{Signal: sig.(syscall.Signal), ToGroup: true})
			}
		}
	}()
	err = json.NewDecoder(link).Decode(&result)
	return result, err
}
