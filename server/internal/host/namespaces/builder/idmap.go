package builder

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// cloneTrees prepares the mounts of a sandbox that root creates. That sandbox runs under an
// id that owns nothing on the host, so each mount is ID-mapped to show its owner's files as
// the sandbox's, which only root can do. The caller closes the trees, even after an error.
func cloneTrees(o *order) (map[string]*os.File, error) {
	trees := map[string]*os.File{}
	// Under sudo the binary may lie in a home that only real root can enter. A root
	// that may not clone mounts leaves it to the builder.
	if fd, err := cloneTree(o.Binary); err == nil {
		trees[layout.ServerPath] = os.NewFile(uintptr(fd), o.Binary)
	}
	for _, m := range o.Mounts {
		fd, err := cloneTree(m.Source)
		if err != nil {
			return trees, err
		}
		trees[m.Target] = os.NewFile(uintptr(fd), m.Source)
		if err := mapOwner(fd, o.HostUID, o.HostGID); err != nil {
			return trees, fmt.Errorf("map the owner of %s into the sandbox (as root, its file system must allow ID-mapped mounts): %w", m.Source, err)
		}
	}
	return trees, nil
}

func mapOwner(tree, uid, gid int) error {
	var owner unix.Stat_t
	if err := unix.Fstat(tree, &owner); err != nil {
		return err
	}
	// mount_setattr takes the id mapping as a user namespace's descriptor, so start a
	// short-lived child to create one.
	holder := stage.Hold()
	holder.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: int(owner.Uid), HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: int(owner.Gid), HostID: gid, Size: 1}},
	}
	if _, err := holder.StdinPipe(); err != nil {
		return err
	}
	if err := holder.Start(); err != nil {
		return err
	}
	defer func() {
		_ = holder.Process.Kill()
		_ = holder.Wait()
	}()
	mapping, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Process.Pid))
	if err != nil {
		return err
	}
	defer mapping.Close()
	return unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE,
		&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(mapping.Fd())})
}
