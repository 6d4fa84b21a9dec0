//go:build linux && !race

package soak

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

var full = flag.Bool("full", false, "run at full size, and judge time and memory")

// size chooses between the short form's size and the full one.
func size[T any](short, long T) T {
	if *full {
		return long
	}
	return short
}

// roleEnv tells the test binary which part to play when it has started itself.
const roleEnv = "ABX_SOAK_ROLE"

// refused is the exit status of an init that could not set its namespaces up.
const refused = 77

// notApart says why the tests have no namespaces of their own, and so must not run.
var notApart error

func TestMain(m *testing.M) {
	switch os.Getenv(roleEnv) {
	case "init":
		os.Exit(beInit())
	case "tests":
		os.Exit(m.Run())
	case "client":
		fmt.Println(beClient(os.Args[1]))
		os.Exit(1)
	case "pool":
		fmt.Println(bePool())
		os.Exit(1)
	}
	testbed.Main(apart{m}) // builds the server out here, where modules can be downloaded
}

// apart runs the tests in namespaces of their own.
type apart struct{ m *testing.M }

func (a apart) Run() int {
	first := self("init", os.Args[1:]...)
	first.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if attr, uid, gid := first.SysProcAttr, os.Geteuid(), os.Getegid(); uid != 0 {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_PTRACE, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE}
	}
	if notApart = first.Run(); first.ProcessState != nil && first.ProcessState.ExitCode() != refused {
		return first.ProcessState.ExitCode()
	}
	return a.m.Run()
}

func self(role string, args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), roleEnv+"="+role), os.Stdout, os.Stderr
	return cmd
}

// beInit runs the tests, and reaps the orphans of what they kill.
func beInit() (status int) {
	if os.Getpid() != 1 {
		return refused
	}
	tests := self("tests", os.Args[1:]...)
	err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	if err == nil {
		err = unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	}
	if err == nil {
		err = raiseLoopback()
	}
	if err != nil {
		return refused
	}
	err = tests.Start()
	for err == nil || errors.Is(err, unix.EINTR) {
		var pid int
		var ended unix.WaitStatus
		if pid, err = unix.Wait4(-1, &ended, 0, nil); pid == tests.Process.Pid {
			return ended.ExitStatus()
		}
	}
	fmt.Println(err)
	return 1
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request := must(unix.NewIfreq("lo"))
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

func needNamespaces(t *testing.T) {
	t.Helper()
	if notApart != nil {
		testbed.Missing(t, "this test needs mount, PID and network namespaces of its own: %v", notApart)
	}
}

// smallDisk returns a new file system with the given options of tmpfs.
func smallDisk(t *testing.T, options string) string {
	needNamespaces(t)
	dir := t.TempDir()
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, options))
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

var check = testbed.Check

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
