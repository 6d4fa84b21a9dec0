//go:build linux

package local_test

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// inBothModes runs a test with one id, where sudo works alone, and with accounts, where the server helps.
func inBothModes(t *testing.T, test func(t *testing.T, accounts bool)) {
	t.Run("one id", func(t *testing.T) { test(t, false) })
	t.Run("accounts", func(t *testing.T) { test(t, true) })
}

// screen is a terminal and all that it has shown.
type screen struct {
	*client.Terminal
	t     *testing.T
	mu    sync.Mutex
	shown bytes.Buffer
}

func openScreen(t *testing.T, sb box, args ...string) *screen {
	terminal, err := sb.Terminal(t.Context(), client.TerminalOptions{Args: args})
	check(t, err)
	s := &screen{Terminal: terminal, t: t}
	go func() {
		buffer := make([]byte, 4096)
		for {
			n, err := terminal.Read(buffer)
			s.mu.Lock()
			s.shown.Write(buffer[:n])
			s.mu.Unlock()
			if err != nil {
				return
			}
		}
	}()
	t.Cleanup(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if t.Failed() {
			t.Logf("the terminal shows:\n%s", &s.shown)
		}
	})
	return s
}

// enter types keys, and waits for a text that the terminal has not shown before.
func (s *screen) enter(keys, want string) {
	s.t.Helper()
	_, err := io.WriteString(s, keys)
	check(s.t, err)
	testbed.Eventually(s.t, "the terminal shows "+want, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return strings.Contains(s.shown.String(), want)
	})
}

// running counts the processes that are `sleep seconds`.
func (b box) running(seconds string) string {
	return b.run(`for f in /proc/[0-9]*/cmdline; do tr '\0' ' ' <$f; echo; done 2>/dev/null | grep -cx 'sleep ` + seconds + ` ' || :`)
}

func (b box) awaitRunning(seconds, count string) {
	b.t.Helper()
	testbed.Eventually(b.t, count+" of sleep "+seconds+" run", func() bool { return b.running(seconds) == count })
}

func TestSudoTakesTheUsualFlags(t *testing.T) {
	inBothModes(t, func(t *testing.T, accounts bool) {
		sb := newHost(t).create(client.Spec{
			Accounts: accounts, Env: map[string]string{"OF_SANDBOX": "kept"},
			Secrets: []client.Secret{{Name: "KEY", Value: "real", Hosts: []string{hostA}}},
		})
		for line, want := range map[string]string{
			"sudo id -u; sudo -n -H -S -k -- id -g":                                 "0\n0",
			"echo x | sudo tee /root/x; sudo cat /root/x":                           "x\nx",
			"sudo -v; sudo -k; sudo -K; sudo -l | grep -c NOPASSWD":                 "1",
			"sudo -l true | grep -c /true":                                          "1",
			"sudo -u root id -un; sudo -u user id -un; sudo -u '#0' id -un":         "root\nuser\nroot",
			"sudo -g root id -un; sudo -g root id -gn":                              "user\nroot",
			"sudo sudo id -un; sudo sudo -u user sudo id -un":                       "root\nroot",
			`A=1 sudo sh -c 'echo "[$A]" $HOME $USER $SUDO_USER $OF_SANDBOX'`:       "[] /root root user kept",
			"A=1 sudo -E sh -c 'echo $A $HOME'; sudo -EH sh -c 'echo $HOME'":        "1 /home/user\n/root",
			"A=1 B=2 C=3 sudo --preserve-env=A,C sh -c 'echo $A$B$C'":               "13",
			"sudo A='x y' B=2 -u root printenv A B":                                 "x y\n2",
			`sudo -i pwd; sudo -i echo '$0' 'a  b;' ''; sudo -s echo '$USER'`:       "/root\n-bash a  b; \nroot",
			"echo 'id -u' | sudo -s; echo pwd | sudo -i":                            "0\n/root",
			"cd /tmp; sudo pwd; sudo -D /usr pwd":                                   "/tmp\n/usr",
			"umask 077; sudo sh -c umask; umask 0; sudo sh -c umask":                "0077\n0022",
			`sudo printf %s "$(printf '\377')" | od -An -tx1`:                       "ff",
			"echo 'echo plain' >script; chmod +x script; sudo ./script":             "plain",
			"sudo -b sh -c 'read x </dev/null; id -u' | cat":                        "0",
			"sudo sh -c 'exit 7' || echo $?; sudo missing 2>&1 || echo $?":          "7\nsudo: missing: command not found\n1",
			"sudo sh -c 'echo out; echo err >&2' 2>/dev/null":                       "out",
			"sudo su -c 'id -un'; sudo su - -c pwd; sudo runuser -u user -- id -un": "root\n/root\nuser",
		} {
			sb.expect(line, want)
		}
		const survivors = "printenv HTTPS_PROXY no_proxy SSL_CERT_FILE KEY"
		sb.expect("sudo "+survivors, sb.run(survivors))
		sb.expect("sudo -u user id -un", "user", asRoot)
		sb.refuses("sudo", "name a command")
		sb.refuses("sudo --frobnicate true", "unknown flag")
		sb.refuses("sudo -u '' true", "is empty")

		if !accounts {
			for _, line := range []string{"sudo -u www-data id", "sudo -u nobody id", "sudo -g nogroup id", "su postgres -c id", "sudo su - nobody", "sudo runuser -u nobody -- id"} {
				sb.refuses(line, "--accounts")
			}
			sb.expect("su -c 'id -u'; sudo chown 5:5 script", "0")
			return
		}
		sb.expect("sudo -u www-data id -un; sudo -u www-data -g nogroup id -gn", "www-data\nnogroup")
		sb.refuses("cat /root/x", "Permission denied")
		sb.refuses("sudo -u www-data sudo true", "only the sandbox's own account")
		sb.refuses("sudo -u missing true", "unknown user")
	})
}

func TestSudoPassesSignalsAndIsKilled(t *testing.T) {
	inBothModes(t, func(t *testing.T, accounts bool) {
		sb := newHost(t).create(client.Spec{Accounts: accounts})
		died := sb.Command(t.Context(), "sudo", "sh", "-c", "kill -USR1 $$").Run()
		if died == nil || !strings.Contains(died.Error(), "signal") {
			t.Errorf("a command that a signal ended gave %v", died)
		}
		sb.expect(`mkfifo ready; sudo sh -c 'trap "exit 9" TERM; echo >ready; while :; do sleep 0.05; done' & read <ready; kill $!; wait $! || echo $?`, "9")

		sb.run("sudo sleep 3000 >/dev/null 2>&1 & echo $! >pid")
		sb.awaitRunning("3000", "1")
		sb.run("kill -9 $(cat pid)")
		sb.awaitRunning("3000", "0")

		const daemon = "sudo sh -c 'env -i setsid sleep %s >/dev/null 2>&1 &'"
		sb.run(strings.Replace(daemon, "%s", "3001", 1))
		ctx, cancel := context.WithCancel(t.Context())
		cmd := sb.Command(ctx, "sh", "-c", strings.Replace(daemon, "%s", "3002", 1)+"; sudo sleep 3002")
		check(t, cmd.Start())
		sb.awaitRunning("3002", "2")
		cancel()
		_ = cmd.Wait()
		if killed, spared := sb.running("3002"), sb.running("3001"); killed != "0" || spared != "1" {
			t.Errorf("after a kill, %s of the command's processes run, and %s of the other's one daemon", killed, spared)
		}
	})
}

func TestSudoInATerminal(t *testing.T) {
	inBothModes(t, func(t *testing.T, accounts bool) {
		sb := newHost(t).create(client.Spec{Accounts: accounts})
		s := openScreen(t, sb)
		s.enter("sudo true\necho typed-$((1+1))\n", "typed-2")
		s.enter("sudo sh -c 'sleep 3003; :'\n", "")
		sb.awaitRunning("3003", "1")
		s.enter("\x1a", "Stopped")
		s.enter("echo back-$((1+2)); fg\n", "back-3")
		testbed.Eventually(t, "the command goes on", func() bool { return sb.run(`cat /proc/[0-9]*/stat 2>/dev/null | grep -c ') T ' || :`) == "0" })
		s.enter("\x03", "")
		sb.awaitRunning("3003", "0")
		s.enter("echo status-$?\n", "status-130")

		for i, shell := range []string{"sudo -i", "sudo bash"} {
			round := strings.Repeat("x", i+1)
			s.enter(shell+"\n", "")
			s.enter("echo "+round+"-$(id -un)-$(set -o | grep -c 'monitor.*on') >/dev/tty\n", round+"-root-1")
			s.enter("echo "+round+"-$((6 * 7)); until [ \"$(stty size)\" = '40 10"+strconv.Itoa(i)+"' ]; do sleep 0.05; done; sleep 3004\n", round+"-42")
			check(t, s.Resize(100+i, 40))
			sb.awaitRunning("3004", "1")
			s.enter("\x03", "")
			sb.awaitRunning("3004", "0")
			s.enter("echo "+round+"-still-$(id -un); PS1=; exit 5\n", round+"-still-root")
			testbed.Eventually(t, "sudo ends", func() bool { return sb.run(`cat /proc/[0-9]*/comm 2>/dev/null | grep -cx sudo || :`) == "0" })
			s.enter("echo "+round+"-$?-$(id -un)\n", round+"-5-user")
		}
	})
}

func TestSudoStaysWithinLimits(t *testing.T) {
	inBothModes(t, func(t *testing.T, accounts bool) {
		h := newHost(t)
		sb, err := h.Create(t.Context(), client.Spec{Accounts: accounts, Resources: client.Resources{MemoryMiB: 64}})
		if err != nil && os.Geteuid() != 0 {
			t.Skipf("this user has no cgroups: %v", err)
		}
		check(t, err)
		defer sb.Close()
		const fill = "sudo dd if=/dev/zero of=/dev/null count=1 bs="
		box{sb, t}.run(fill + "8M")
		if result, err := sb.Shell(t.Context(), fill+"256M"); err != nil || result.ExitCode != 137 {
			t.Errorf("past the limit: %+v, %v", result, err)
		}
	})
}

func TestSudoIsNoWayOutOfANestedSandbox(t *testing.T) {
	inBothModes(t, func(t *testing.T, accounts bool) {
		sb := newHost(t).create(client.Spec{Accounts: accounts, Nested: true})
		sb.need("unshare", "setpriv")
		sb.run("mkdir hidden; touch hidden/file")
		const nested = "unshare -c -m --keep-caps sh -c 'mount -t tmpfs none hidden && sudo ls hidden/file'"
		if !accounts {
			sb.refuses(nested, "No such file") // it is root, and still inside
			return
		}
		sb.refuses(nested, "a nested sandbox may not use sudo")
		sb.refuses("setpriv --no-new-privs sudo true", "no_new_privs")
		sb.refuses("unshare -r sudo true", "another user namespace")
	})
}

func TestPolicyForbidsRoot(t *testing.T) {
	inBothModes(t, func(t *testing.T, accounts bool) {
		h, policy := newHost(t), []byte("allow_root: false")
		open := h.create(client.Spec{Accounts: accounts})
		if accounts {
			open.expect("sudo install -m 4755 /usr/bin/id /id; /id -u; sudo ls /etc/sudoers.d", "0\nabx")
		}
		sb := h.create(client.Spec{Snapshot: open.snapshot(), Policy: policy})
		for _, line := range []string{"sudo id", "sudo -l", "sudo -v"} {
			sb.refuses(line, "policy forbids root")
		}
		for _, root := range []string{"root", "0"} {
			_, err := sb.Shell(t.Context(), "true", client.WithUser(root))
			testbed.ExpectError(t, err, client.ErrPolicyDenied, "forbids root")
		}
		if accounts {
			sb.expect("/id -un; ls /etc/sudoers.d", "user")
		}
		if _, err := h.Create(t.Context(), client.Spec{Accounts: accounts, User: "root", Policy: policy}); err == nil || !strings.Contains(err.Error(), "allow_root") {
			t.Errorf("a sandbox of root's under that policy: %v", err)
		}
	})
}

func TestSudoCoversTheHostsAndWritesNothingThere(t *testing.T) {
	h, programs := newHost(t), t.TempDir()
	check(t, os.Chmod(programs, 0o777))
	check(t, os.WriteFile(programs+"/sudo", []byte("#!/bin/sh\necho the host has answered"), 0o755))
	sb := h.create(client.Spec{Mounts: []client.Mount{{Source: programs, Target: "/usr/local/bin", Writable: true}}})
	sb.expect("/usr/local/bin/sudo id -u; ls /usr/local/bin", "0\nsudo")
}

func TestSudoComesFirstOnAPathWithoutUsrLocal(t *testing.T) {
	image := busyboxImage(t, map[string]string{"usr/bin/sudo": "#!/bin/sh\necho other"}, v1.Config{Env: []string{"PATH=/usr/bin:/bin"}})
	sb := newHost(t).create(client.Spec{Image: image})
	sb.expect("sudo id -u", "0")
	// Not through BusyBox's shell, which would run its own su.
	if output, err := sb.Command(t.Context(), "su", "-c", "id -u").Output(); err != nil || string(output) != "0\n" {
		t.Errorf("su gave %q, %v", output, err)
	}
}

// checkInstalledSudo installs Debian's own sudo in a sandbox, as agents do out of habit.
func checkInstalledSudo(t *testing.T, h *host, sb box, accounts bool) {
	packages, _ := filepath.Glob(filepath.Join(os.Getenv(packagesEnv), "sudo_*.deb"))
	if len(packages) == 0 {
		testbed.Missing(t, "this test needs %s", packagesEnv)
	}
	check(t, sb.Files().Upload(t.Context(), packages[0], "/tmp/sudo.deb"))
	// The same lines work before the image has a sudo, and afterwards.
	for _, line := range []string{"true", "sudo dpkg -i /tmp/sudo.deb"} {
		sb.run(line)
		sb.expect("sudo -n true; echo x | sudo tee /root/x; sudo cat /root/x; A=1 sudo -E printenv A", "x\nx\n1")
		if accounts {
			sb.expect("sudo -u www-data id -un", "www-data")
			sb.refuses("cat /etc/shadow", "Permission denied")
		} else {
			sb.refuses("sudo -u www-data id", "--accounts")
		}
	}
	sb.expect("sudo id -u; bash -lc 'sudo id -u'; env -i bash -lc 'sudo id -u'", "0\n0\n0")
	if !accounts {
		sb.refuses("env -i bash -lc 'su www-data'", "--accounts")
		return
	}
	sb.expect("/usr/bin/sudo -n id -u; /usr/bin/sudo printenv HTTPS_PROXY", "0\n"+sb.run("printenv HTTPS_PROXY"))
	// For any other account /etc/sudoers decides.
	sb.refuses("sudo -u www-data sudo -n true", "password is required")
	sb.expect("echo 'www-data ALL=NOPASSWD: ALL' | sudo tee /etc/sudoers.d/web >/dev/null; sudo -u www-data sudo -n id -u", "0")

	sb.run("echo 'games ALL=NOPASSWD: ALL' | sudo tee /etc/sudoers.d/own")
	closed := box{h.create(client.Spec{Snapshot: sb.snapshot(), Policy: []byte("allow_root: false")}).Sandbox, t}
	closed.refuses("/usr/bin/sudo -n true", "no new privileges")
}

func TestRootCommandsShareANamespaceThatCannotReachTheServer(t *testing.T) {
	t.Parallel()
	sb := newHost(t).create(client.Spec{})
	namespaces := make([]string, 8)
	var first sync.WaitGroup
	for i := range namespaces {
		first.Go(func() { namespaces[i], _ = sb.try("[ $(id -u) = 0 ] && readlink /proc/self/ns/user", asRoot) })
	}
	first.Wait()
	if users := sb.run("readlink /proc/self/ns/user"); len(slices.Compact(namespaces)) != 1 || !strings.HasPrefix(namespaces[0], "user:") || namespaces[0] == users {
		t.Errorf("root's commands were in %q, and the user's in %s", namespaces, users)
	}
	sb.expect("touch f; chown 33:33 f; ls -m /proc/self/fd", "0, 1, 2, 3", asRoot)
	sb.refuses("cat /proc/1/environ", "Permission denied", asRoot)
	sb.expect("grep CapPrm /proc/self/status | cut -f2", "00000000802400fb", asRoot)
}
