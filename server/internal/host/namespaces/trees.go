package namespaces

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/host/idmap"
	"github.com/agent-sandbox-go/abx/server/internal/host/namespaces/builder"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/stage/stagecmd"
)

// cloneTrees prepares the mounts of a sandbox that root creates. That sandbox runs under an
// id that owns nothing on the host, so each mount is ID-mapped to show its owner's files as
// the sandbox's, which only root can do. The caller closes the trees, even after an error.
func cloneTrees(plan builder.Plan, ids idmap.Map) (map[string]*os.File, error) {
	trees := map[string]*os.File{}
	// Under sudo the binary may lie in a home that only real root can enter. A root
	// that may not clone mounts leaves it to the builder.
	if fd, err := builder.CloneTree(plan.Binary); err == nil {
		trees[layout.ServerPath] = os.NewFile(uintptr(fd), plan.Binary)
	}
	for _, m := range plan.Mounts {
		fd, err := builder.CloneTree(m.Source)
		if err != nil {
			return trees, err
		}
		trees[m.Target] = os.NewFile(uintptr(fd), m.Source)
		if err := mapOwner(fd, ids); err != nil {
			return trees, fmt.Errorf("map the owner of %s into the sandbox (as root, its file system must allow ID-mapped mounts): %w", m.Source, err)
		}
	}
	return trees, nil
}

// onDisk maps a directory's owner to the sandbox's user. Any other accounts of the sandbox
// keep their ids, as they do when an ordinary user creates it.
func onDisk(owner uint32, ids idmap.Range) []syscall.SysProcIDMap {
	lines := []syscall.SysProcIDMap{{ContainerID: int(owner), HostID: ids.Host, Size: 1}}
	ownerIsSubordinate := int(owner) >= ids.Subordinate && int(owner) < ids.Subordinate+idmap.Count
	if ids.Subordinate != 0 && !ownerIsSubordinate {
		lines = append(lines, syscall.SysProcIDMap{ContainerID: ids.Subordinate, HostID: ids.Subordinate, Size: idmap.Count})
	}
	return lines
}

func mapOwner(tree int, ids idmap.Map) error {
	var owner unix.Stat_t
	if err := unix.Fstat(tree, &owner); err != nil {
		return err
	}
	if int(owner.Uid) == ids.Users.Host && int(owner.Gid) == ids.Groups.Host {
		return nil // it is the sandbox's already, as a volume is
	}
	// mount_setattr takes the id mapping as a user namespace's descriptor, so start a
	// short-lived child to create one.
	holder := stagecmd.Hold()
	holder.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: onDisk(owner.Uid, ids.Users),
		GidMappings: onDisk(owner.Gid, ids.Groups),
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
