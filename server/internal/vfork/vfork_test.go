package vfork_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/seccomp"
	"github.com/agent-sandbox-go/abx/server/internal/vfork"
)

// output runs a script with its stdout and stderr on a pipe, and then the descriptors that attr has.
func output(t *testing.T, script string, attr vfork.Attr) string {
	t.Helper()
	read, write, err := os.Pipe()
	if err != nil {
		t.Error(err)
		return ""
	}
	defer read.Close()
	attr.Files = append([]uintptr{os.Stdin.Fd(), write.Fd(), write.Fd()}, attr.Files...)
	child, err := vfork.Start("/bin/sh", []string{"sh", "-c", script}, &attr)
	write.Close()
	if err != nil {
		t.Error(err)
		return ""
	}
	defer unix.Close(child.PIDFD)
	said, err := io.ReadAll(read)
	if _, waitErr := unix.Wait4(child.PID, nil, 0, nil); err != nil || waitErr != nil {
		t.Error(err, waitErr)
	}
	return strings.Join(strings.Fields(string(said)), " ")
}

func expect(t *testing.T, script string, attr vfork.Attr, want string) {
	t.Helper()
	if got := output(t, script, attr); got != want {
		t.Errorf("%s printed %q, want %q", script, got, want)
	}
}

func TestDirectoryVariablesAndSession(t *testing.T) {
	expect(t, `pwd; echo $A; set -- $(cat /proc/$$/stat); echo $(($6 == $$))`, vfork.Attr{Dir: "/etc", Env: []string{"A=b"}}, "/etc b 1")
}

func TestEachFileGetsItsPlace(t *testing.T) {
	// There are more places than this process has descriptors, so some files start below theirs.
	dir, want := t.TempDir(), ""
	var opened [3]*os.File
	for i := range opened {
		file, err := os.Create(fmt.Sprint(dir, "/", i))
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		opened[i] = file
	}
	var attr vfork.Attr
	for place := 3; place < 40; place++ {
		file := opened[place%len(opened)]
		attr.Files, want = append(attr.Files, file.Fd()), want+file.Name()+" "
	}
	expect(t, `for n in $(seq 3 200); do readlink /proc/$$/fd/$n; done`, attr, strings.TrimSpace(want))

	// The pipe for the child's report must not be among the descriptors that it replaces.
	if _, err := vfork.Start("/missing", []string{"missing"}, &attr); !errors.Is(err, unix.ENOENT) {
		t.Errorf("a missing program gave %v", err)
	}
}

func TestRoomForFiles(t *testing.T) {
	expect(t, `exec grep FDSize /proc/self/status`, vfork.Attr{RoomForFiles: 512}, "FDSize: 512")
}

func TestFailureLeavesNothing(t *testing.T) {
	readOnly, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer readOnly.Close()
	before, _ := os.ReadDir("/proc/self/fd")
	for want, attr := range map[string]vfork.Attr{
		"no such file or directory":                            {Dir: "/missing"},
		"invalid argument":                                     {Env: []string{"A=\x00"}},
		"bad file descriptor":                                  {Files: []uintptr{900}},
		"come under the sandbox's limits: bad file descriptor": {CgroupEntrances: []*os.File{readOnly}},
		"enter a user namespace: invalid argument":             {UserNamespace: readOnly},
	} {
		if _, err := vfork.Start("/bin/true", []string{"true"}, &attr); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if pid, err := unix.Wait4(-1, nil, unix.WNOHANG, nil); !errors.Is(err, unix.ECHILD) {
		t.Errorf("a child is left: %d, %v", pid, err)
	}
	if after, _ := os.ReadDir("/proc/self/fd"); len(after) != len(before) {
		t.Errorf("there were %d descriptors, and are %d", len(before), len(after))
	}
}

func TestChildrenThatStartAtOnceHaveTheirOwnLimits(t *testing.T) {
	var all sync.WaitGroup
	for n := range uint64(64) {
		all.Go(func() {
			expect(t, `set -- $(grep 'file locks' /proc/$$/limits); echo $4`, vfork.Attr{FileLocks: 100 + n}, fmt.Sprint(100+n))
		})
	}
	all.Wait()
}

func TestNoSignalIsBlockedOrIgnored(t *testing.T) {
	signal.Ignore(syscall.SIGHUP)
	defer signal.Reset(syscall.SIGHUP)
	expect(t, `exec grep -E 'Sig(Blk|Ign)' /proc/self/status`, vfork.Attr{}, "SigBlk: 0000000000000000 SigIgn: 0000000000000000")
}

func TestChildHasTheFileLimitThatGoWasStartedWith(t *testing.T) {
	if os.Getenv("LIMITED") != "" {
		expect(t, `ulimit -Sn`, vfork.Attr{}, "321")
		return
	}
	cmd := exec.Command("sh", "-c", `ulimit -Sn 321 && LIMITED=1 exec "$@"`, "sh", os.Args[0], "-test.run", t.Name())
	if said, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, said)
	}
}

func TestChildInANamespaceClosesOtherDescriptorsItself(t *testing.T) {
	// The exec would leave these open. One is below the pipe for the child's report, and one above.
	for _, lowest := range []int{3, 100} {
		fd, err := unix.FcntlInt(os.Stdin.Fd(), unix.F_DUPFD, lowest)
		if err != nil {
			t.Fatal(err)
		}
		defer unix.Close(fd)
	}
	attr := vfork.Attr{Namespaces: unix.CLONE_NEWUSER}
	expect(t, `exec ls /proc/self/fd`, attr, "0 1 2 3") // the last is that directory
	if _, err := vfork.Start("/missing", []string{"missing"}, &attr); !errors.Is(err, unix.ENOENT) {
		t.Errorf("a missing program gave %v", err)
	}
}

func TestNamespacesCapabilitiesAndFilter(t *testing.T) {
	filter, err := seccomp.Filter{Rules: []seccomp.Rule{{Calls: []uint32{unix.SYS_UNAME}, Then: seccomp.Fail(unix.EPERM)}}}.Program()
	if err != nil {
		t.Fatal(err)
	}
	attr := vfork.Attr{Namespaces: unix.CLONE_NEWUSER | unix.CLONE_NEWPID, Capabilities: []uintptr{unix.CAP_CHOWN, unix.CAP_SYSLOG}, Filter: filter}
	expect(t, `echo $$; grep CapEff /proc/self/status; [ "$(uname 2>/dev/null)" = Linux ] || echo refused`, attr, "1 CapEff: 0000000400000001 refused")
}
