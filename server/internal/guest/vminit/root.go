package vminit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/identity"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// Directories of the initial file system.
const (
	imageDir   = "/image"
	changesDir = "/changes"
	newRoot    = "/new"
)

// engineDirs hold the layers of containers, which cannot lie on an overlay such as the root.
var engineDirs = []string{"/var/lib/docker", "/var/lib/containerd", "/var/lib/containers"}

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s at %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

func mountKernelFiles() error {
	unix.Umask(0o022)
	return mountAll(
		mount{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, ""},
		mount{"proc", "/proc", "proc", inert, ""},
		mount{"sysfs", "/sys", "sysfs", inert, ""},
	)
}

func findDisk(serial string) (string, error) {
	path, err := await("its disks", "/dev/vd*", func(path string) bool {
		content, _ := os.ReadFile("/sys/block/" + filepath.Base(path) + "/serial") // or it is tried again
		return strings.TrimSpace(string(content)) == serial
	})
	return path, err
}

// enterRoot lays the disk of changes over the image, and makes that the root.
func (g *guest) enterRoot(*vmlink.Setup) error {
	for _, m := range []mount{
		{vmlink.ModulesDisk, modulesDir, "erofs", unix.MS_RDONLY, ""},
		{vmlink.RootDisk, imageDir, "erofs", unix.MS_RDONLY, ""},
		// The disk reads as zeros where it was never written, so its tables need no clearing.
		{vmlink.ChangesDisk, changesDir, "ext4", unix.MS_NOATIME, "noinit_itable"},
	} {
		var err error
		if m.source, err = findDisk(m.source); err != nil {
			return err
		}
		if err := mountAll(m); err != nil {
			return err
		}
	}
	if err := offerModules(); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(changesDir+"/files", 0o755), os.MkdirAll(changesDir+"/work", 0o755)); err != nil {
		return err
	}
	layers := fmt.Sprintf("lowerdir=%s,upperdir=%s/files,workdir=%[2]s/work,redirect_dir=on", imageDir, changesDir)
	if err := mountAll(mount{"overlay", newRoot, "overlay", unix.MS_NOATIME, layers}); err != nil {
		return err
	}
	if err := g.openLayers(); err != nil {
		return err
	}
	initial, err := os.Open("/")
	if err != nil {
		return err
	}
	defer initial.Close()
	// From here on a link in the image leads nowhere but into the image. What is still needed of the
	// initial file system is named from the working directory, which stays there.
	if err := errors.Join(initial.Chdir(), unix.Chroot(newRoot)); err != nil {
		return err
	}
	if err := furnishRoot(); err != nil {
		return err
	}
	// A root that is merely a chroot would be refused user namespaces, and Docker's pivot_root.
	return errors.Join(unix.Chroot("."), os.Chdir(newRoot), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/"))
}

func furnishRoot() error {
	mounts := []mount{
		{"./dev", "/dev", "", unix.MS_MOVE, ""},
		{"./proc", "/proc", "", unix.MS_MOVE, ""},
		{"./sys", "/sys", "", unix.MS_MOVE, ""},
		{"." + layout.RuntimeDir, layout.RuntimeDir, "", unix.MS_BIND | unix.MS_REC, ""},
		{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "mode=620,ptmxmode=666,gid=" + strconv.Itoa(identity.TTYGroup)},
		{"shm", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
		{"cgroup2", cgroupRoot, "cgroup2", inert, ""},
	}
	for _, dir := range engineDirs {
		if entries, err := os.ReadDir(dir); len(entries) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist)) {
			if err := os.MkdirAll("."+changesDir+dir, 0o711); err != nil {
				return err
			}
			mounts = append(mounts, mount{"." + changesDir + dir, dir, "", unix.MS_BIND, ""})
		}
	}
	if err := mountAll(mounts...); err != nil {
		return err
	}
	for _, dir := range []string{"/etc", "/run", "/root", "/dev/net"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if os.Mkdir("/tmp", 0o755) == nil {
		if err := os.Chmod("/tmp", fs.ModeSticky|0o777); err != nil {
			return err
		}
	}
	return addDevices()
}

// addDevices adds what udev would. Opening one of the three nodes loads its module.
func addDevices() error {
	for path, target := range map[string]string{
		"/dev/fd": "/proc/self/fd", "/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
		layout.BinDir + "/sudo": layout.ServerPath, layout.BinDir + "/" + layout.ServerAlias: layout.ServerPath,
	} {
		if err := os.Symlink(target, path); err != nil {
			return err
		}
	}
	const miscMajor = 10
	for _, node := range []struct {
		path        string
		minor, mode uint32
	}{{"/dev/fuse", 229, 0o666}, {"/dev/net/tun", 200, 0o666}, {"/dev/loop-control", 237, 0o600}} {
		// It is there already if the kernel has the driver built in.
		_ = unix.Mknod(node.path, unix.S_IFCHR, int(unix.Mkdev(miscMajor, node.minor)))
		if err := unix.Chmod(node.path, node.mode); err != nil {
			return err
		}
	}
	return nil
}
