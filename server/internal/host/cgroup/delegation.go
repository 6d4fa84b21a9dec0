package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// residentsDir is the group to which the processes of a delegated group are moved. On cgroup
// v2 a group hands controllers down to its children only if it holds no process itself.
const residentsDir = "abx-residents"

// MissingController is the error for a delegated group that lacks a controller.
type MissingController struct{ Controller, Dir string }

func (e *MissingController) Error() string {
	return fmt.Sprintf("the cgroup %s has not been given the %s controller", e.Dir, e.Controller)
}

// Cure says how to hand the controller down.
func (e *MissingController) Cure() string {
	if !strings.Contains(e.Dir, "/user@") {
		return "Delegate the " + e.Controller + " controller to this container or service, as Delegate=yes does in a systemd unit."
	}
	return "Have systemd delegate the " + e.Controller + " controller to users: run `sudo systemctl edit user@.service`, " +
		"add `Delegate=cpu memory pids` under [Service], and log in again."
}

// delegated returns a v2 group in which this process may make groups with the controllers.
// It takes one that is delegated already, and otherwise asks systemd for a scope of that name.
func delegated(ctx context.Context, name string, controllers []string) (string, error) {
	own, err := ownGroups()
	if err != nil {
		return "", err
	}
	if own[unifiedKey] == "" {
		return "", errors.New("no cgroup file system is mounted")
	}
	dir, found := findDelegated(own[unifiedKey], name)
	if !found {
		if dir, err = enterScope(ctx, name); err != nil {
			return "", err
		}
	}
	if controller := missing(dir, "cgroup.controllers", controllers); controller != "" {
		return "", &MissingController{controller, dir}
	}
	return dir, handDown(ctx, dir, controllers)
}

// findDelegated looks at this process's own group, and at its parent: the processes of a
// delegated group have often been moved one level down, by abx or by whoever owns it.
func findDelegated(own, scope string) (dir string, found bool) {
	if filepath.Base(own) == scope+scopeSuffix {
		return own, true
	}
	if isOursToDivide(own) {
		return own, true
	}
	// A group beside this one would be outside any limit that this one has.
	if parent := filepath.Dir(own); !hasLimits(own) && isOursToDivide(parent) {
		return parent, true
	}
	return "", false
}

func hasLimits(dir string) bool {
	return slices.ContainsFunc([]string{"cpu.max", "memory.max", "memory.high", "pids.max"}, func(file string) bool {
		limit, err := os.ReadFile(filepath.Join(dir, file))
		return err == nil && !strings.HasPrefix(string(limit), "max")
	})
}

// isOursToDivide reports whether no one else, such as systemd, manages the groups beneath dir.
func isOursToDivide(dir string) bool {
	if unix.Access(filepath.Join(dir, "cgroup.subtree_control"), unix.W_OK) != nil {
		return false
	}
	// An instance of systemd keeps itself in this group, at the top of all that it manages.
	if _, err := os.Stat(filepath.Join(dir, "init.scope")); err == nil {
		return false
	}
	// systemd marks what it has delegated. Only root can read the older of the two marks.
	for _, mark := range []string{"user.delegate", "trusted.delegate"} {
		value := make([]byte, 1)
		if _, err := unix.Getxattr(dir, mark, value); err == nil && value[0] == '1' {
			return true
		}
	}
	// The top of the hierarchy, or of a container's view of it.
	if _, err := os.Stat(filepath.Join(dir, "..", "cgroup.procs")); errors.Is(err, fs.ErrNotExist) {
		return true
	}
	// Delegation by hand is a change of owner.
	return unix.Access(filepath.Join(dir, ".."), unix.W_OK) != nil
}

// handDown turns the controllers on for the children of dir, and moves out of dir any
// processes that stand in the way.
func handDown(ctx context.Context, dir string, controllers []string) error {
	if missing(dir, "cgroup.subtree_control", controllers) == "" {
		return nil
	}
	// Only the root of the whole hierarchy, which has no type, may keep its processes.
	if _, err := os.Stat(filepath.Join(dir, "cgroup.type")); errors.Is(err, fs.ErrNotExist) {
		return enable(dir, controllers)
	}
	// A resident may fork while the others are being moved, so it can take several rounds.
	return poll(ctx, func() (bool, error) {
		if moved, err := moveResidents(dir); moved > 0 || err != nil {
			return false, err
		}
		err := enable(dir, controllers)
		if errors.Is(err, unix.EBUSY) {
			return false, nil
		}
		return true, err
	})
}

func moveResidents(dir string) (moved int, err error) {
	listed, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	if err != nil {
		return 0, err
	}
	target := filepath.Join(dir, residentsDir)
	for pid := range strings.FieldsSeq(string(listed)) {
		if pid == "0" {
			return moved, fmt.Errorf("the cgroup %s holds a process of another PID namespace, which cannot be moved from here", dir)
		}
		if err := os.MkdirAll(target, 0o755); err != nil {
			return moved, err
		}
		if err := write(target, "cgroup.procs", pid); err != nil && !errors.Is(err, unix.ESRCH) {
			return moved, err
		}
		moved++
	}
	return moved, nil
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
