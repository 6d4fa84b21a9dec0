package cgroup

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/stage/stagecmd"
)

const scopeSuffix = ".scope"

// enterScope has systemd move this process to a new scope that it may subdivide. systemd
// removes the scope, with all that is in it, when its last process has gone.
func enterScope(ctx context.Context, name string) (dir string, err error) {
	manager := "--user"
	if os.Geteuid() == 0 {
		manager = "--system"
	}
	scope := name + scopeSuffix
	output, err := exec.CommandContext(ctx, "busctl", manager, "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
		"org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))", scope, "fail",
		"3", "PIDs", "au", "1", strconv.Itoa(os.Getpid()), "Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed",
		"0").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("ask systemd for a delegated cgroup: %w %s", err, strings.TrimSpace(string(output)))
	}
	err = poll(ctx, func() (bool, error) {
		own, err := ownGroups()
		dir = own[unifiedKey]
		return filepath.Base(dir) == scope, err
	})
	return dir, err
}

// anchor is the process, if any, that keeps the login session in being.
var anchor *exec.Cmd

// OutliveLogin does what the host allows so that this process, and the sandbox beneath it,
// go on after its user logs out. Where they will not, it returns a warning. willEnterScope says
// that [Plan] follows, which may move the process to a scope of this name.
func OutliveLogin(ctx context.Context, name string, lifetime time.Duration, willEnterScope bool) (warning string) {
	membership, _ := os.ReadFile("/proc/self/cgroup") // without it there is no systemd either
	inSession := strings.Contains(string(membership), "/session-")
	// A desktop's terminals run under the user's own instance of systemd.
	underUserManager := strings.Contains(string(membership), "/user@")
	if os.Geteuid() == 0 || !inSession && !underUserManager {
		return ""
	}
	const cure = "Run `loginctl enable-linger` to keep it."
	switch lingers := userLingers(); {
	// Most sandboxes are made at a desktop and live for minutes. There a warning would be noise.
	case underUserManager && !lingers && lifetime > time.Hour:
		return "The sandbox will end when you log out of your last session. " + cure
	case underUserManager:
		return ""
	case logindKillsSessions():
		if !lingers {
			return "The sandbox will end when you log out, since this host has KillUserProcesses=yes. " + cure
		}
		if _, err := enterScope(ctx, name); err != nil {
			return fmt.Sprintf("The sandbox will end when you log out, since this host has KillUserProcesses=yes and it could not leave the session: %v.", err)
		}
	case willEnterScope && !lingers:
		// A user's scopes stop with the user's last session, and a session lasts while it has a process.
		if err := leaveAnchor(); err != nil {
			return fmt.Sprintf("The sandbox will end when you log out (%v). %s", err, cure)
		}
	}
	return ""
}

func leaveAnchor() error {
	holder := stagecmd.Hold()
	// The pipe closes if this process dies, and the holder then ends too.
	if _, err := holder.StdinPipe(); err != nil {
		return err
	}
	if err := holder.Start(); err != nil {
		return err
	}
	anchor = holder
	return nil
}

// ReleaseLogin ends what [OutliveLogin] has left in the login session.
func ReleaseLogin() {
	if anchor != nil {
		_ = anchor.Process.Kill()
		_ = anchor.Wait()
	}
}

// userLingers reports whether the user's instance of systemd runs even with no session.
func userLingers() bool {
	me, err := user.Current()
	if err != nil {
		return false
	}
	_, err = os.Stat(filepath.Join("/var/lib/systemd/linger", me.Username))
	return err == nil
}

// logindKillsSessions reports whether the host is set to kill a session's processes at logout.
// It reads the files, since asking logind would add a third to the time of a create. The large
// distributions all build systemd with this off.
func logindKillsSessions() bool {
	paths := []string{"/usr/lib/systemd/logind.conf", "/etc/systemd/logind.conf"}
	for _, dir := range []string{"/usr/lib", "/run", "/etc"} {
		dropIns, _ := filepath.Glob(dir + "/systemd/logind.conf.d/*.conf")
		paths = append(paths, dropIns...)
	}
	kills := false
	for _, path := range paths {
		content, _ := os.ReadFile(path) // a missing file sets nothing
		for line := range strings.Lines(string(content)) {
			if key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "KillUserProcesses" {
				value = strings.ToLower(strings.TrimSpace(value))
				kills = value == "yes" || value == "true" || value == "on" || value == "1"
			}
		}
	}
	return kills
}
