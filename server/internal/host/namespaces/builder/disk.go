package builder

import (
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/host/layer/tree"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// bytesPerInode is generous: a file with any content takes a page.
const bytesPerInode = 2048

// limitDisk moves the sandbox's changes to a tmpfs of the planned size. That is the one kind
// of file system with a size that an ordinary user can make.
func (r *rootFS) limitDisk() error {
	if r.DiskBytes == 0 {
		return nil
	}
	disk, err := newTmpfs()
	if err != nil {
		return Refused("a tmpfs to limit the disk", err)
	}
	// overlayfs keeps its marks in extended attributes, which tmpfs has only from Linux 6.6 on.
	// Before that, the sandbox gets a copy of its layers in place of an overlay.
	top, err := unix.Openat(disk, ".", unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	r.isWhole = len(r.layers) > 0 && unix.Fsetxattr(top, "user.probe", nil, 0) != nil

	changes, err := makeDirAt(disk, changesDir)
	if err != nil {
		return err
	}
	if r.isWhole {
		if err := r.copyLayers(changes); err != nil {
			return err
		}
	}
	if err := unix.MoveMount(disk, "", r.diskPoint, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH); err != nil {
		return pathError("mount", diskDir, err)
	}
	r.changes = changes
	if r.work, err = makeDirAt(disk, workDir); err != nil {
		return err
	}
	return leaveRoom(disk, r.DiskBytes)
}

func (r *rootFS) copyLayers(to int) error {
	merged, err := r.newRoot()
	if err != nil {
		return err
	}
	defer unix.Close(merged)
	r.layers = nil
	if err := (tree.Merger{KeepsOwners: r.HasAccounts}).Merge(to, merged, tree.None, tree.None); err != nil {
		return fmt.Errorf("copy the image into memory, as a disk limit needs before Linux 6.6: %w", err)
	}
	return nil
}

func newTmpfs() (int, error) {
	context, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	if err := unix.FsconfigCreate(context); err != nil {
		return 0, err
	}
	return unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, 0)
}

// leaveRoom sizes a tmpfs so that it has this much free.
func leaveRoom(disk int, room int64) error {
	var usage unix.Statfs_t
	if err := unix.Fstatfs(disk, &usage); err != nil {
		return err
	}
	size := int64(usage.Blocks-usage.Bfree)*int64(usage.Bsize) + room //nolint:unconvert // Its type depends on the architecture.
	inodes := int64(usage.Files-usage.Ffree) + room/bytesPerInode
	options := "size=" + strconv.FormatInt(size, 10) + ",nr_inodes=" + strconv.FormatInt(inodes, 10)
	return pathError("resize", diskDir, unix.Mount("", stage.FDPath(disk), "", unix.MS_REMOUNT, options))
}

func makeDirAt(parent int, name string) (int, error) {
	if err := unix.Mkdirat(parent, name, 0o755); err != nil {
		return 0, pathError("mkdir", name, err)
	}
	fd, err := unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return fd, pathError("open", name, err)
}
