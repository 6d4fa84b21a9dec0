// Package layer copies, measures and removes the trees that a local sandbox writes.
//
// A layer is in overlayfs's format: a deleted file is a whiteout, and a directory that
// hides the ones below it is marked opaque. Its content is the workload's, so nothing
// here follows a link in it or needs its permissions.
package layer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// maxDepth bounds the nesting of what is copied or measured.
const maxDepth = 1000

var errTooDeep = fmt.Errorf("directories are nested more than %d deep", maxDepth)

// Owner is the host's ids for everything in a layer.
type Owner struct{ UID, GID int }

const (
	saveStage    = "__abx-save"
	measureStage = "__abx-measure"
)

func init() {
	stage.Enter(saveStage, func(args []string) error {
		root := place{path: "."}
		_, err := fmt.Sscan(strings.Join(args, " "), &root.to, &root.changes, &root.below, &root.image)
		if err == nil {
			err = save(root)
		}
		if errno, ok := errors.AsType[unix.Errno](err); ok {
			fmt.Print(int(errno))
		}
		return err
	})
	stage.Enter(measureStage, func([]string) error {
		size, err := measure(3, map[uint64]bool{}, 0)
		if err == nil {
			fmt.Print(size)
		}
		return err
	})
}

// Save makes the directory target a layer that has, over image, the effect of changes
// lying over below. below and image may be "". It copies changes, and shares the files of below.
func Save(ctx context.Context, owner Owner, target, changes, below, image string) error {
	if err := os.Mkdir(target, 0o755); err != nil {
		return err
	}
	if err := os.Chown(target, owner.UID, owner.GID); err != nil {
		return err
	}
	_, err := runAsOwner(ctx, owner, saveStage, target, changes, below, image)
	return err
}

// Size returns the disk space that a layer takes.
func Size(ctx context.Context, owner Owner, dir string) (int64, error) {
	return runAsOwner(ctx, owner, measureStage, dir)
}

// runAsOwner runs a stage as root of a namespace that maps only the owner: it can read
// all of the layer, whatever the modes, and has no power over anything else. The stage
// gets the directories' descriptors as its arguments, and prints its result, or the number of its error.
func runAsOwner(ctx context.Context, owner Owner, name string, dirs ...string) (int64, error) {
	cmd := exec.CommandContext(ctx, stage.Self)
	cmd.Args, cmd.Env = stage.Args(name), []string{}
	for _, dir := range dirs {
		if dir == "" {
			cmd.Args = append(cmd.Args, strconv.Itoa(none))
			continue
		}
		cmd.Args = append(cmd.Args, strconv.Itoa(3+len(cmd.ExtraFiles)))
		file, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return 0, err
		}
		defer file.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}
	shifted := owner.UID != os.Geteuid()
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:                 unix.CLONE_NEWUSER,
		UidMappings:                []syscall.SysProcIDMap{{HostID: owner.UID, Size: 1}},
		GidMappings:                []syscall.SysProcIDMap{{HostID: owner.GID, Size: 1}},
		GidMappingsEnableSetgroups: shifted,
		Credential:                 &syscall.Credential{NoSetGroups: !shifted},
		Pdeathsig:                  unix.SIGKILL,
	}
	output, err := cmd.Output()
	number, _ := strconv.ParseInt(string(output), 10, 64)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		return 0, stageError{strings.TrimSpace(string(exit.Stderr)), unix.Errno(number)}
	}
	return number, err
}

// stageError keeps a stage's errno, by which a full disk is recognised.
type stageError struct {
	text  string
	errno unix.Errno
}

func (e stageError) Error() string { return e.text }
func (e stageError) Unwrap() error { return e.errno }

func openDir(parent int, name string) (int, error) {
	return unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// eachEntry calls visit for every entry of dir that is still there when its turn comes.
func eachEntry(dir int, visit func(name string, stat *unix.Stat_t) error) error {
	fd, err := openDir(dir, ".")
	if err != nil {
		return err
	}
	listing := os.NewFile(uintptr(fd), ".")
	names, err := listing.Readdirnames(0)
	listing.Close()
	if err != nil {
		return err
	}
	for _, name := range names {
		var stat unix.Stat_t
		err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		if err == nil {
			err = visit(name, &stat)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil
}

func isDir(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

func measure(dir int, counted map[uint64]bool, depth int) (size int64, err error) {
	err = eachEntry(dir, func(name string, stat *unix.Stat_t) error {
		if !isDir(stat) || depth == maxDepth {
			if !counted[stat.Ino] {
				size += stat.Blocks * 512
			}
			if stat.Nlink > 1 {
				counted[stat.Ino] = true
			}
			return nil
		}
		sub, err := openDir(dir, name)
		if err != nil {
			return nil //nolint:nilerr // The running sandbox has just replaced it.
		}
		defer unix.Close(sub)
		below, err := measure(sub, counted, depth+1)
		size += stat.Blocks*512 + below
		return err
	})
	return size, err
}
