package builder

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/handshake"
	"github.com/agent-sandbox-go/abx/server/internal/identity"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

const (
	writable = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly = writable | unix.MOUNT_ATTR_RDONLY
	device   = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOEXEC | unix.MOUNT_ATTR_RDONLY
)

// rootFS is everything that a sandbox gets from the host, held by descriptor. It is put
// together only after the root has been switched, so a link that an image or a snapshot
// has planted can lead nowhere but into the sandbox.
type rootFS struct {
	*order
	mountPoint, diskPoint, changes, work int
	layers                               []int
	system, etc                          []piece
	devices, runtime, mounts             []piece
	// isWhole says that changes holds a copy of the layers too, and there is no overlay.
	isWhole bool
}

// piece is a cloned mount or a symbolic link, and its place inside.
type piece struct {
	target string
	link   string
	tree   int
	isDir  bool
}

func gather(o *order) (*rootFS, error) {
	r := &rootFS{order: o}
	var errs []error
	open := func(dir string) int {
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if errors.Is(err, unix.EACCES) {
			err = &handshake.Failure{Cause: handshake.ClosedHome, Text: err.Error()}
		}
		errs = append(errs, pathError("open", dir, err))
		return fd
	}
	take := func(source, target string, attrs uint64) piece {
		p, err := r.take(source, target, attrs)
		errs = append(errs, err)
		return p
	}
	r.mountPoint = open(path.Join(o.Dir, rootDir))
	r.changes = open(path.Join(o.Dir, changesDir))
	if len(o.Layers) > 0 {
		r.work = open(path.Join(o.Dir, workDir))
	}
	if o.DiskBytes > 0 {
		r.diskPoint = open(path.Join(o.Dir, diskDir))
	}
	for _, dir := range o.Layers {
		r.layers = append(r.layers, open(dir))
	}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		r.devices = append(r.devices, take("/dev/"+name, "/dev/"+name, device))
	}
	r.devices = append(r.devices,
		piece{target: "/dev/fd", link: "/proc/self/fd"}, piece{target: "/dev/ptmx", link: "pts/ptmx"},
		piece{target: "/dev/stdin", link: "fd/0"}, piece{target: "/dev/stdout", link: "fd/1"},
		piece{target: "/dev/stderr", link: "fd/2"})
	r.runtime = []piece{take(o.Binary, layout.ServerPath, readOnly), {target: layout.BinDir + "/" + layout.ServerAlias, link: layout.ServerPath}}
	r.runtime = append(r.runtime, r.sudoLinks()...)
	for _, m := range o.Mounts {
		attrs := uint64(readOnly)
		if m.Writable {
			attrs = writable
		}
		r.mounts = append(r.mounts, take(m.Source, m.Target, attrs))
	}
	slices.SortStableFunc(r.mounts, func(a, b piece) int { return cmp.Compare(len(a.target), len(b.target)) })

	system := []string{processorsDir}
	if o.HostSystem {
		system = append(system, systemDirs...)
		etc, err := r.takePresent(sharedEtc(), os.Stat)
		r.etc, errs = etc, append(errs, err)
	}
	present, presentErr := r.takePresent(system, os.Lstat)
	views, viewsErr := r.takeCgroupViews()
	r.system = append(present, views...)
	return r, errors.Join(append(errs, presentErr, viewsErr)...)
}

func (r *rootFS) take(source, target string, attrs uint64) (piece, error) {
	tree, cloned := r.trees[target]
	if !cloned {
		var err error
		if tree, err = CloneTree(source); err != nil {
			return piece{}, err
		}
	}
	var stat unix.Stat_t
	attr := &unix.MountAttr{Attr_set: attrs, Propagation: unix.MS_PRIVATE}
	if err := unix.Fstat(tree, &stat); err != nil {
		return piece{}, pathError("mount", source, err)
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attr); err != nil {
		return piece{}, pathError("mount", source, err)
	}
	return piece{target: target, tree: tree, isDir: stat.Mode&unix.S_IFMT == unix.S_IFDIR}, nil
}

// takePresent takes, read-only and to the same place, those paths that the host has
// and that no mount replaces.
func (r *rootFS) takePresent(paths []string, stat func(string) (fs.FileInfo, error)) ([]piece, error) {
	var pieces []piece
	for _, path := range paths {
		info, err := stat(path)
		if err != nil || slices.ContainsFunc(r.Mounts, func(m Mount) bool { return m.Target == path && info.IsDir() }) {
			continue
		}
		p := piece{target: path}
		if info.Mode()&fs.ModeSymlink != 0 {
			p.link, err = os.Readlink(path)
		} else {
			p, err = r.take(path, path, readOnly)
		}
		if err != nil {
			return nil, err
		}
		pieces = append(pieces, p)
	}
	return pieces, nil
}

// CloneTree returns a detached copy of the mounts at a path.
func CloneTree(source string) (int, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	return fd, pathError("mount", source, err)
}

// enter switches the root and furnishes it. It returns the sandbox's /proc.
func (r *rootFS) enter() (int, error) {
	// The kernel gives a new /proc only while the host's is still in view.
	proc, err := newProc()
	if err != nil {
		return 0, Refused("to mount /proc", err)
	}
	// /proc comes last: until then no planted link can lead through it to a descriptor.
	for _, step := range []func() error{r.claimRoot, r.limitDisk, r.switchRoot, r.makeHomes, r.mountSystem, r.writeEtc, r.mountDev, r.mountRuntime, r.mountShared, r.coverHostSudo} {
		if err := step(); err != nil {
			return 0, err
		}
	}
	if err := attach(piece{target: "/proc", tree: proc, isDir: true}); err != nil {
		return 0, err
	}
	// The kernel gives a nested sandbox a /proc of its own only if no part of this one is covered.
	if r.Nested {
		return proc, nil
	}
	// Cover /proc/keys, which lists the keys of the host user whose id the sandbox shares.
	if err := unix.Mount(os.DevNull, "/proc/keys", "", unix.MS_BIND, ""); err != nil && !errors.Is(err, unix.ENOENT) {
		return 0, pathError("mount", "/proc/keys", err)
	}
	return proc, nil
}

func newProc() (int, error) {
	context, err := unix.Fsopen("proc", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	if err := unix.FsconfigSetString(context, "source", "proc"); err != nil {
		return 0, err
	}
	if err := unix.FsconfigCreate(context); err != nil {
		return 0, err
	}
	return unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, writable|unix.MOUNT_ATTR_NOEXEC)
}

// claimRoot gives the top directory to root, where that is an account of its own.
func (r *rootFS) claimRoot() error {
	if !r.HasAccounts {
		return nil
	}
	return pathError("chown", "/", unix.Fchownat(r.changes, "", 0, 0, unix.AT_EMPTY_PATH))
}

func (r *rootFS) switchRoot() error {
	root, err := r.newRoot()
	if err != nil {
		return err
	}
	attrs := uint64(writable)
	if r.HasAccounts {
		attrs &^= unix.MOUNT_ATTR_NOSUID // this is the one mount on which set-id programs work
	}
	if err := pivotTo(root, r.mountPoint, attrs); err != nil {
		return Refused("to switch the root", err)
	}
	return nil
}

// pivotTo makes a detached mount the root, and lets go of the old one.
func pivotTo(root, mountPoint int, attrs uint64) error {
	if err := unix.MountSetattr(root, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: attrs}); err != nil {
		return err
	}
	if err := unix.MoveMount(root, "", mountPoint, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH); err != nil {
		return err
	}
	if err := unix.Fchdir(root); err != nil {
		return err
	}
	// With "." for both, the old root ends up mounted over the new one, and is detached from there.
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.Chdir("/")
}

// newRoot needs no overlay without layers, so a plain sandbox works on any file system.
func (r *rootFS) newRoot() (int, error) {
	if len(r.layers) == 0 {
		return CloneTree(stage.FDPath(r.changes))
	}
	root, err := r.newOverlay()
	if err != nil {
		return 0, fmt.Errorf("mount an overlay in %s, which must be on a local file system such as ext4, XFS or Btrfs: %w", r.Dir, err)
	}
	return root, nil
}

func (r *rootFS) newOverlay() (int, error) {
	lower := make([]string, len(r.layers))
	for i, fd := range r.layers {
		lower[i] = stage.FDPath(fd)
	}
	context, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	for _, option := range []struct{ key, value string }{
		{"source", "overlay"}, {"lowerdir", strings.Join(lower, ":")}, {"upperdir", stage.FDPath(r.changes)}, {"workdir", stage.FDPath(r.work)},
	} {
		if err := unix.FsconfigSetString(context, option.key, option.value); err != nil {
			return 0, err
		}
	}
	// Without "volatile", ending the sandbox would flush the host's whole file system.
	for _, flag := range []string{"userxattr", "volatile"} {
		if err := unix.FsconfigSetFlag(context, flag); err != nil {
			return 0, err
		}
	}
	if err := unix.FsconfigCreate(context); err != nil {
		return 0, err
	}
	return unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, 0)
}

func (r *rootFS) makeHomes() error {
	if err := r.identity().MakeOwnDir(r.Account.Home); err != nil {
		return err
	}
	if err := os.MkdirAll("/root", 0o700); err != nil {
		return err
	}
	if err := os.MkdirAll("/run", 0o755); err != nil {
		return err
	}
	if err := makeTempDir("/tmp"); err != nil {
		return err
	}
	return makeTempDir("/var/tmp")
}

func makeTempDir(dir string) error {
	if _, err := os.Lstat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o777|fs.ModeSticky)
}

func (r *rootFS) mountSystem() error {
	if err := mountTmpfs("/sys", "mode=755"); err != nil {
		return err
	}
	if err := attach(r.system...); err != nil {
		return err
	}
	// Container runtimes look at this directory even when they are told to use no cgroups.
	if r.Nested {
		if err := os.MkdirAll(cgroupsDir, 0o755); err != nil {
			return err
		}
	}
	if err := seal("/sys"); err != nil {
		return err
	}
	if !r.HostSystem {
		return nil
	}
	for _, dir := range r.Hidden {
		inSystem := slices.ContainsFunc(systemDirs, func(system string) bool { return strings.HasPrefix(dir, system+"/") })
		if !inSystem {
			continue
		}
		// A directory that is covered already, or closed to the sandbox, needs nothing.
		err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_RDONLY, "mode=755")
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EACCES) {
			return pathError("hide", dir, err)
		}
	}
	return nil
}

func (r *rootFS) mountDev() error {
	if err := mountTmpfs("/dev", "mode=755"); err != nil {
		return err
	}
	if err := attach(r.devices...); err != nil {
		return err
	}
	if err := mountTmpfs("/dev/shm", "mode=1777,size=1g"); err != nil {
		return err
	}
	if err := os.Mkdir("/dev/pts", 0o755); err != nil {
		return err
	}
	options := "newinstance,ptmxmode=666,mode=620,max=256"
	if r.HasAccounts {
		options += ",gid=" + strconv.Itoa(identity.TTYGroup)
	}
	if err := unix.Mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, options); err != nil {
		return pathError("mount", "/dev/pts", err)
	}
	return seal("/dev")
}

func (r *rootFS) mountRuntime() error {
	if err := mountTmpfs(layout.RuntimeDir, "mode=755"); err != nil {
		return err
	}
	if err := os.WriteFile(layout.IDsPath, fmt.Appendln(nil, r.Account.UID, r.Account.GID), 0o644); err != nil {
		return err
	}
	for name, content := range r.RuntimeFiles {
		if err := os.WriteFile(path.Join(layout.RuntimeDir, name), content, 0o644); err != nil {
			return err
		}
	}
	if err := attach(r.runtime...); err != nil {
		return err
	}
	return seal(layout.RuntimeDir)
}

func (r *rootFS) mountShared() error {
	if err := attach(r.mounts...); err != nil {
		return err
	}
	if err := r.identity().MakeOwnDir(r.WorkDir); err != nil {
		return err
	}
	return makeMountPoint("/proc")
}

func attach(pieces ...piece) error {
	for _, p := range pieces {
		if err := os.MkdirAll(path.Dir(p.target), 0o755); err != nil {
			return err
		}
		var err error
		switch {
		case p.link != "":
			err = unix.Symlink(p.link, p.target)
		case p.isDir:
			err = unix.Mkdir(p.target, 0o755)
		default:
			err = unix.Mknod(p.target, unix.S_IFREG|0o644, 0)
		}
		if errors.Is(err, unix.EEXIST) {
			err = nil
		}
		if err == nil && p.link == "" {
			err = unix.MoveMount(p.tree, "", unix.AT_FDCWD, p.target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
		}
		if err != nil {
			return pathError("mount at", p.target, err)
		}
	}
	return nil
}

// makeMountPoint makes sure of a real directory, whatever an image has there.
func makeMountPoint(dir string) error {
	_ = unix.Unlink(dir)
	return os.MkdirAll(dir, 0o755)
}

func mountTmpfs(dir, options string) error {
	if err := makeMountPoint(dir); err != nil {
		return err
	}
	return pathError("mount", dir, unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options))
}

// seal makes one mount read-only, but not those beneath it.
func seal(dir string) error {
	return pathError("make read-only", dir, unix.MountSetattr(unix.AT_FDCWD, dir, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
