package testbed

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Daemon is a program that serves HTTP on loopback.
type Daemon struct {
	*exec.Cmd
	Address string
	// Startup is the time from its start to the first answer of /health.
	Startup time.Duration
}

// StartDaemon starts cmd, with a free port in place of each {port} among its
// arguments, and returns when /health answers.
func StartDaemon(cmd *exec.Cmd) (*Daemon, error) {
	port, holder, err := reservePort()
	if err != nil {
		return nil, err
	}
	defer unix.Close(holder)
	for i, arg := range cmd.Args {
		cmd.Args[i] = strings.ReplaceAll(arg, "{port}", port)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	d, began := &Daemon{Cmd: cmd, Address: "127.0.0.1:" + port}, time.Now()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	for !d.healthy() {
		if time.Since(began) > time.Minute {
			d.Stop()
			return nil, fmt.Errorf("%s never answered on %s", cmd.Path, d.Address)
		}
		// An idle Go program's time.Sleep takes a millisecond at least.
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 200_000}, nil)
	}
	d.Startup = time.Since(began)
	return d, nil
}

// reservePort binds a socket that never listens. While that is open the kernel gives its port
// to nobody who asks for any, yet a listener that names it gets it, since Go's set SO_REUSEADDR too.
func reservePort() (port string, socket int, err error) {
	if socket, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return "", 0, err
	}
	if err := unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return "", 0, errors.Join(err, unix.Close(socket))
	}
	if err := unix.Bind(socket, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return "", 0, errors.Join(err, unix.Close(socket))
	}
	bound, err := unix.Getsockname(socket)
	if err != nil {
		return "", 0, errors.Join(err, unix.Close(socket))
	}
	return strconv.Itoa(bound.(*unix.SockaddrInet4).Port), socket, nil
}

// healthy does without an HTTP client, whose goroutines would compete with the daemon's start.
func (d *Daemon) healthy() bool {
	conn, err := net.Dial("tcp", d.Address)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn, "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	return err == nil && reply.StatusCode < http.StatusMultipleChoices
}

// URL is the daemon's base URL.
func (d *Daemon) URL() string { return "http://" + d.Address }

// Stop kills the daemon, unless it has ended, and waits for it.
func (d *Daemon) Stop() {
	_ = d.Process.Kill()
	_ = d.Wait()
}

// MiB returns a field, such as VmHWM, from the text of a file of /proc that counts in kB.
func MiB(text []byte, field string) (float64, error) {
	_, value, _ := strings.Cut("\n"+string(text), "\n"+field+":")
	var kib float64
	if _, err := fmt.Sscan(value, &kib); err != nil {
		return 0, fmt.Errorf("read %s from /proc: %w", field, err)
	}
	return kib / 1024, nil
}

// ProcessMiB is [MiB] for one of a process's files.
func ProcessMiB(pid int, file, field string) (float64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if err != nil {
		return 0, err
	}
	return MiB(text, field)
}
