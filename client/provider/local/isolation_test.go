//go:build linux

package local_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
)

// inEveryMode runs a test of isolation once for each way in which a sandbox can be built.
func inEveryMode(t *testing.T, test func(t *testing.T, mode client.Spec)) {
	for name, mode := range map[string]client.Spec{
		"default": {}, "accounts": {Accounts: true}, "nested": {Nested: true}, "accounts and nested": {Accounts: true, Nested: true},
		"limited disk": {Resources: client.Resources{DiskMiB: 16}},
	} {
		t.Run(name, func(t *testing.T) { test(t, mode) })
	}
}

func TestHostIsOutOfReach(t *testing.T)   { inEveryMode(t, testHostIsOutOfReach) }
func TestKernelIsRestricted(t *testing.T) { inEveryMode(t, testKernelIsRestricted) }
func TestServerIsOutOfReach(t *testing.T) { inEveryMode(t, testServerIsOutOfReach) }
func TestSandboxesAreApart(t *testing.T)  { inEveryMode(t, testSandboxesAreApart) }
func TestMounts(t *testing.T)             { inEveryMode(t, testMounts) }

func testHostIsOutOfReach(t *testing.T, mode client.Spec) {
	h, home := newHost(t), t.TempDir()
	canary := filepath.Join(home, "canary")
	check(t, os.WriteFile(canary, []byte("canary"), 0o644))
	t.Setenv("HOME", home)
	t.Setenv("HOST_CANARY", "1")
	neighbour := exec.CommandContext(t.Context(), "sleep", "31415")
	check(t, neighbour.Start())
	t.Cleanup(func() { _ = neighbour.Wait() })
	service, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer service.Close()
	abstract, err := net.Listen("unix", "@"+canary)
	check(t, err)
	defer abstract.Close()

	sb := h.create(mode)
	sb.need("bash")
	for _, user := range []client.ShellOption{client.WithUser("user"), asRoot} {
		sb.refuses("cat "+canary, "No such file", user)
		sb.refuses("cat /proc/self/root/../.."+canary, "No such file", user)
		readOnly := []string{"/usr", "/usr/bin", "/dev", "/sys", "/.abx/bin"}
		if !mode.Accounts { // with accounts, /etc is the sandbox's own to change
			sb.refuses("cat /etc/shadow", "No such file", user)
			sb.expect("ls -A /home /root", "/home:\nuser\n\n/root:", user)
			readOnly = append(readOnly, "/etc")
		}
		sb.refuses("head -c1 /proc/vmallocinfo", "Permission denied", user) // in view, and only root's
		for _, dir := range readOnly {
			sb.refuses("touch "+dir+"/planted", "Read-only file system", user)
		}
		sb.refuses("chmod 777 /.abx/bin/abx-server", "Read-only file system", user)
		sb.expect(`cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>/dev/null | grep -a -c -e '3141[5]' -e 'HOST_CANAR[Y]' -e 'ABX_LAUNC[H]' || true`, "0", user)
		sb.refuses(fmt.Sprint("kill -0 ", neighbour.Process.Pid), "No such process", user)
		sb.refuses("echo >/dev/tcp/"+strings.Replace(service.Addr().String(), ":", "/", 1), "Connection refused", user)
		sb.expect("grep -c canary /proc/net/unix || true", "0", user)
		sb.expect("tail -n +3 /proc/net/dev | cut -d: -f1 | grep -v -e tun -e sit -e gre -e vti -e erspan -e tnl", "lo", user)
		sb.expect("ls /proc/self/fd | xargs", "0 1 2 3", user)
	}
	if mode.Accounts {
		sb.expect("cut -d: -f1 /etc/shadow; ls -A /home /root", "user\n/home:\nuser\n\n/root:", asRoot)
	}
	// One id is the creator's, or an unused one. All others lie above the host's accounts.
	for line := range strings.Lines(sb.run("cat /proc/self/uid_map /proc/self/gid_map")) {
		var inside, onHost, count int
		_, err := fmt.Sscan(line, &inside, &onHost, &count)
		isUser, isSubordinate := inside == 1000 && onHost != 0 && count == 1, mode.Accounts && onHost >= 1<<16
		if err != nil || !isUser && !isSubordinate {
			t.Errorf("the sandbox has the ids %q", line)
		}
	}
	if _, err := sb.Files().Read(t.Context(), canary); !errors.Is(err, contract.ErrFileNotFound) {
		t.Errorf("reading the canary through the server: %v", err)
	}
	if info, err := os.Stat(filepath.Join(h.home, "local")); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the state directory is %v: %v", info.Mode(), err)
	}
}

func testKernelIsRestricted(t *testing.T, mode client.Spec) {
	sb := newHost(t).create(mode)
	sb.need("perl", "unshare")
	const privileges = `grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2 | xargs`
	if mode.Accounts {
		const dockersWithoutRawAndMknod = "00000000a00405fb"
		sb.expect(privileges, "0000000000000000 "+dockersWithoutRawAndMknod+" 0 2")
		sb.expect(privileges, dockersWithoutRawAndMknod+" "+dockersWithoutRawAndMknod+" 0 2", asRoot)
	} else {
		sb.expect(privileges, "0000000000000000 0000000000000000 1 2")
	}
	keyringError := "not permitted"
	if mode.Nested {
		keyringError = "not implemented"
		// In namespaces of its own it can neither undo the sandbox's mounts nor get further.
		sb.need("mount")
		sb.refuses("unshare -Urm mount -o remount,bind,rw /usr", "ermission denied")
		sb.refuses("unshare -Urm sh -c 'umount /usr || umount -l /.abx || touch /usr/planted'", "Read-only file system")
		sb.refuses("mount -o remount,bind,rw /usr", "ermission denied", asRoot)
	} else {
		for _, flag := range []string{"--mount", "--net", "--pid"} {
			sb.refuses("unshare "+flag+" true", "Operation not permitted", asRoot)
		}
	}
	const vsock, ioUringSetup = 40, 425
	sb.refuses(fmt.Sprintf(`perl -e 'socket(S, %d, 1, 0) or die $!'`, vsock), "not supported")
	sb.refuses(fmt.Sprintf(`perl -e 'syscall(%d, 0, 0) < 0 and die $!'`, ioUringSetup), "not implemented")
	sb.refuses(fmt.Sprintf(`perl -e 'syscall(%d, 0, -3, 0) < 0 and die $!'`, syscall.SYS_KEYCTL), keyringError)
}

func testServerIsOutOfReach(t *testing.T, mode client.Spec) {
	sb := newHost(t).create(mode)
	for _, user := range []client.ShellOption{client.WithUser("user"), asRoot} {
		sb.refuses("cat /proc/1/environ", "Permission denied", user)
		sb.refuses("cat /proc/1/mem", "Permission denied", user)
		sb.refuses("readlink -v /proc/1/fd/3", "Permission denied", user)
		const signals = "for signal in TERM INT HUP QUIT ABRT SEGV USR1 STOP KILL; do kill -s $signal 1; done"
		if mode.Accounts { // the server is root's, so only root's signals reach it
			sb.run(signals, asRoot)
			continue
		}
		sb.refuses("ls /proc/1/fd", "Permission denied", user)
		sb.run(signals, user)
	}
	sb.expect("abx-server healthcheck && echo alive", "alive")
	sb.need("curl")
	sb.expect(`curl -s -o /dev/null -w '%{http_code}' --abstract-unix-socket abx-server http://localhost/capabilities`, "401")
}

func testSandboxesAreApart(t *testing.T, mode client.Spec) {
	h := newHost(t)
	a, b := h.create(mode), h.create(mode)
	a.need("perl")
	a.run(`touch mine /tmp/mine /dev/shm/mine
		perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 80, Listen => 9) or die; fork and exit; close STDOUT; close STDERR; sleep 27182'
		echo >/dev/tcp/127.0.0.1/80`)
	b.expect("ls -A . /tmp /dev/shm | grep -c mine || true", "0")
	b.expect(`cat /proc/[0-9]*/cmdline | grep -a -c '2718[2]' || true`, "0")
	b.refuses("echo >/dev/tcp/127.0.0.1/80", "Connection refused")
	b.refuses("ls '"+h.home+"'", "No such file")
	b.run("kill -KILL -1 || true", asRoot)
	a.run("echo >/dev/tcp/127.0.0.1/80")
}

func TestUsers(t *testing.T) {
	h := newHost(t)
	sb := h.create(client.Spec{Env: map[string]string{"API_KEY": "1"}})
	sb.expect("echo $(id -un) $HOME $PWD $API_KEY", "user /home/user /home/user 1")
	sb.expect("touch f; chown 5:5 f; echo $(id -u) $HOME $(stat -c %U f)", "0 /root root", asRoot)
	sb.expect("stat -c %U f", "user")
	if _, err := sb.Shell(t.Context(), "true", client.WithUser("nobody")); !errors.Is(err, contract.ErrFeatureNotSupported) {
		t.Errorf("a third user: %v", err)
	}
	cmd := sb.Command(t.Context(), "/no/such/program")
	if cmd.User = "root"; !errors.Is(cmd.Run(), contract.ErrProgramNotFound) {
		t.Error("a missing program is not reported as such for root")
	}
	h.create(client.Spec{User: "root"}).expect("echo $(id -un) $HOME $PWD", "root /root /root")
	h.create(client.Spec{User: "node", Workdir: "/srv/app"}).expect("touch f; echo $(id -un) $HOME $PWD", "node /home/node /srv/app")
}

func testMounts(t *testing.T, mode client.Spec) {
	h, source, out := newHost(t), t.TempDir(), t.TempDir()
	check(t, errors.Join(os.WriteFile(source+"/in", []byte("given"), 0o600), os.Symlink(source, out+"/to-host")))
	mode.Mounts = []client.Mount{
		{Source: out, Target: "/work/out", Writable: true}, {Source: source, Target: "/home/user/src"}, {Source: source + "/in", Target: "/work/file"},
	}
	if mode.Accounts && mode.Nested {
		_, err := h.Create(t.Context(), mode)
		testbed.ExpectError(t, err, contract.ErrFeatureNotSupported, "set-id", "--nested")
		return
	}
	sb := h.create(mode)
	sb.expect("cat src/in /work/file; mkdir /work/out/dir; echo made >/work/out/dir/made", "givengiven")
	check(t, sb.Files().Write(t.Context(), "/work/out/uploaded", strings.NewReader("1")))
	for _, user := range []client.ShellOption{client.WithUser("user"), asRoot} {
		sb.refuses("install -m 4755 /bin/sh /work/out/shell", "not permitted", user)
		sb.refuses("echo >/home/user/src/in", "Read-only file system", user)
		sb.refuses("cat /work/out/to-host/in", "No such file", user)
		sb.refuses("chmod u+s /work/out/dir/made", "not permitted", user)
	}
	sb.need("perl")
	open := fmt.Sprintf(`perl -e 'syscall(%d, -100, $path = shift, 0 + shift, 06755) < 0 and die $!' `, syscall.SYS_OPENAT)
	sb.refuses(open+fmt.Sprint("/work/out/setid ", os.O_CREATE), "not permitted")
	sb.run(open + "/work/out/uploaded 0")
	check(t, sb.Kill(t.Context()))
	check(t, filepath.Walk(out, func(path string, info os.FileInfo, err error) error {
		if err == nil && info.Mode()&(os.ModeSetuid|os.ModeSetgid) != 0 {
			t.Errorf("%s is set-id on the host", path)
		}
		return err
	}))
	for _, name := range []string{"dir/made", "uploaded"} {
		info, err := os.Stat(filepath.Join(out, name))
		check(t, err)
		if owner := info.Sys().(*syscall.Stat_t); int(owner.Uid) != os.Geteuid() || int(owner.Gid) != os.Getegid() {
			t.Errorf("%s belongs to %d:%d on the host", name, owner.Uid, owner.Gid)
		}
	}
}

func TestHomeInsideAnotherUsersDirectoryNamesTheCure(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make a directory for another user")
	}
	t.Parallel()
	private := filepath.Join(t.TempDir(), "private")
	check(t, errors.Join(os.Mkdir(private, 0o700), os.Chown(private, 54321, 54321)))
	h := newHostAt(t, filepath.Join(private, "abx"), serverBinary())
	_, err := h.Create(t.Context(), client.Spec{})
	testbed.ExpectError(t, err, client.ErrSandboxCreation, "permission denied", "another user's private directory")
}
