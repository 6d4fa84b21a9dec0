//go:build linux

package local_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// These tests run as root in the virtual machine of .ci/vm, which has an account "user".

func init() {
	roles["create limited"] = func(ctx context.Context) error {
		sb, err := client.Create(ctx, client.Spec{RetryKey: "key", Resources: client.Resources{CPUs: 1, MemoryMiB: 64}})
		if err != nil {
			return err
		}
		info, err := sb.Info(ctx)
		fmt.Print("created ", info.Warnings)
		return err
	}
	roles["use and kill"] = func(ctx context.Context) error {
		for info, err := range client.List(ctx, client.Filter{}) {
			if err != nil {
				return err
			}
			sb, err := client.Connect(ctx, info.ID)
			if err != nil {
				return err
			}
			said, err := sb.Command(ctx, "echo", "alive").Output()
			if err != nil {
				return err
			}
			fmt.Printf("%s", said)
			return sb.Kill(ctx)
		}
		return nil
	}
}

type systemdHost struct{ t *testing.T }

func newSystemdHost(t *testing.T) systemdHost {
	if os.Getenv(throwawayEnv) == "" || os.Geteuid() != 0 {
		t.Skip("this test changes the machine's settings, so it runs only as root under .ci/vm")
	}
	h := systemdHost{t}
	// By default a user's services outlast the last session by ten seconds.
	h.configure("logind.conf.d", "[Login]\nUserStopDelaySec=0\n")
	return h
}

func (h systemdHost) shell(line string) string {
	h.t.Helper()
	output, err := exec.Command("sh", "-c", line).CombinedOutput()
	if err != nil {
		h.t.Logf("%s: %v", line, err)
	}
	return strings.TrimSpace(string(output))
}

// configure adds a drop-in file under /run/systemd for the length of the test.
func (h systemdHost) configure(dir, content string) {
	dir = filepath.Join("/run/systemd", dir)
	check(h.t, os.MkdirAll(dir, 0o755))
	file, err := os.CreateTemp(dir, "*.conf")
	check(h.t, err)
	defer file.Close()
	_, err = file.WriteString(content)
	check(h.t, err)
	check(h.t, file.Chmod(0o644))
	h.t.Cleanup(func() { os.Remove(file.Name()) })
	reload := "systemctl restart systemd-logind"
	if strings.Contains(dir, ".service") {
		reload = "systemctl daemon-reload"
	}
	h.shell("systemctl stop user@1000.service; systemctl reset-failed; " + reload)
}

// role returns the command line that plays a role.
func (h systemdHost) role(name string) string {
	self, err := os.Executable()
	check(h.t, err)
	return fmt.Sprintf(`env %s="%s" ABX_SERVER_BINARY=%s %s`, roleEnv, name, serverBinary(), self)
}

// inLogin plays a role in a login session of its own, and returns once that has been logged out of.
func (h systemdHost) inLogin(role string) string {
	// systemd-run takes the command out of the test's own session, in which no other could open.
	output := h.shell(fmt.Sprintf(`systemd-run --quiet --pipe --wait runuser --login user -c '%s'`, h.role(role)))
	testbed.Eventually(h.t, "the logout", func() bool {
		states := h.shell("loginctl show-user user --property=State --value; systemctl is-active user@1000.service")
		return !strings.HasPrefix(states, "active") && !strings.HasPrefix(states, "online") && !strings.Contains(states, "deactivating")
	})
	return output
}

func (h systemdHost) expect(got, want string) {
	h.t.Helper()
	if !strings.Contains(got, want) {
		h.t.Errorf("got %q, want %q in it", got, want)
	}
}

func TestSystemdLimitedSandboxOutlivesTheLogin(t *testing.T) {
	h := newSystemdHost(t)
	h.expect(h.inLogin("create limited"), "created []")
	h.expect(h.inLogin("use and kill"), "alive")
}

func TestSystemdThatKillsSessions(t *testing.T) {
	h := newSystemdHost(t)
	h.configure("logind.conf.d", "[Login]\nKillUserProcesses=yes\n")
	h.expect(h.inLogin("create limited"), "loginctl enable-linger")

	h.shell("loginctl enable-linger user")
	defer h.shell("loginctl disable-linger user")
	h.inLogin("use and kill") // in case the first one is still being stopped
	h.expect(h.inLogin("create limited"), "created []")
	h.expect(h.inLogin("use and kill"), "alive")
}

func TestSystemdWithoutTheCPUController(t *testing.T) {
	h := newSystemdHost(t)
	h.configure("system/user@.service.d", "[Service]\nDelegate=\nDelegate=memory pids\n")
	refusal := h.inLogin("create limited")
	h.expect(refusal, "has not been given the cpu controller")
	h.expect(refusal, "systemctl edit user@.service")
}

func TestSystemdIsNotNeededInADelegatedCgroup(t *testing.T) {
	h := newSystemdHost(t)
	twice := fmt.Sprintf("%s && %s && %[1]s && %[2]s", h.role("create limited"), h.role("use and kill"))
	const want = "created []alive\ncreated []alive"
	// A service has no session, and so no bus of the user's.
	h.expect(h.shell(fmt.Sprintf(`systemd-run --quiet --pipe --wait --uid=user -p Delegate=yes sh -c '%s'`, twice)), want)
	// A container sees only its own part of the hierarchy, and no bus at all.
	container := "mount -t tmpfs none /run && umount /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && export HOME=/root"
	h.expect(h.shell(fmt.Sprintf(`systemd-run --quiet --pipe --wait -p Delegate=yes unshare --mount --cgroup sh -c '%s && %s'`, container, twice)), want)
}
