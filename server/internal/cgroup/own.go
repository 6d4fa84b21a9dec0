package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// unifiedKey stands for the v2 hierarchy among the names of v1 controllers.
const unifiedKey = ""

// ownGroups returns this process's directory for each controller.
func ownGroups() (map[string]string, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	return locate(string(membership), string(mounts)), err
}

func locate(membership, mounts string) map[string]string {
	paths := map[string]string{}
	for line := range strings.Lines(membership) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	dirs := map[string]string{}
	for line := range strings.Lines(mounts) {
		before, after, _ := strings.Cut(line, " - ")
		mount, source := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(source) < 3 || !strings.HasPrefix(source[0], "cgroup") {
			continue
		}
		controllers := strings.Split(source[2], ",")
		if source[0] == "cgroup2" {
			controllers = []string{unifiedKey}
		}
		for _, controller := range controllers {
			// In a container the mount may show only a part of the hierarchy.
			if within, err := filepath.Rel(mount[3], paths[controller]); err == nil && filepath.IsLocal(within) {
				dirs[controller] = filepath.Join(mount[4], within)
			}
		}
	}
	return dirs
}

// delegated returns a v2 group of this process's own whose children have the controllers.
func delegated(ctx context.Context, name string, controllers []string) (string, error) {
	own, err := ownGroups()
	if err != nil {
		return "", err
	}
	dir := own[unifiedKey]
	if dir == "" {
		return "", errors.New("no cgroup file system is mounted")
	}
	if missing(dir, "cgroup.subtree_control", controllers) == "" {
		return dir, nil
	}
	if dir, err = enterScope(ctx, name+".scope"); err != nil {
		return "", err
	}
	if controller := missing(dir, "cgroup.controllers", controllers); controller != "" {
		return "", fmt.Errorf("systemd does not delegate the %s controller to this user", controller)
	}
	// A group hands controllers down only once it holds no process. systemd removes the
	// scope, and this leaf with it, when the supervisor has gone.
	leaf := filepath.Join(dir, "supervisor")
	if err := errors.Join(os.Mkdir(leaf, 0o755), write(leaf, "cgroup.procs", "0")); err != nil {
		return "", err
	}
	return dir, enable(dir, controllers)
}

// enterScope has systemd move this process to a new scope that it may subdivide.
func enterScope(ctx context.Context, scope string) (dir string, err error) {
	manager := "--user"
	if os.Geteuid() == 0 {
		manager = "--system"
	}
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

// missing returns a controller that the file does not list, or "".
func missing(dir, file string, controllers []string) string {
	listed, _ := os.ReadFile(filepath.Join(dir, file)) // unreadable is as good as empty
	for _, controller := range controllers {
		if !slices.Contains(strings.Fields(string(listed)), controller) {
			return controller
		}
	}
	return ""
}

func enable(dir string, controllers []string) error {
	return write(dir, "cgroup.subtree_control", "+"+strings.Join(controllers, " +"))
}
