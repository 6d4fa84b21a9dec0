package process

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/vfork"
)

// Child is a process that is about to start, as [Options.Spawn] sees it.
type Child struct {
	ID      string
	Account *account.Account // nil for the server's own user
	Path    string
	Argv    []string
	// Attr has a Credential if the Account is foreign, and the command's mark as FileLocks.
	Attr *vfork.Attr

	// OutOfMemory, if Spawn sets it, reports whether a memory limit has killed a process
	// since the start. That explains a SIGKILL that the engine did not send.
	OutOfMemory func() bool
	// Exited, if Spawn sets it, is called after that, however the child ended.
	Exited func()

	pidfd int
}

// Fork starts the child from the calling thread. In a server that is pid 1, that
// thread must outlive the child.
func (c *Child) Fork() (pid int, err error) {
	started, err := vfork.Start(c.Path, c.Argv, c.Attr)
	c.pidfd = started.PIDFD
	return started.PID, err
}

func (p *Process) start() error {
	e, spec := p.engine, &p.spec
	dir := cmp.Or(spec.Dir, e.options.Dir)
	if dir == e.options.Dir {
		e.RestoreDir()
	}
	path := spec.Path
	if path == "" {
		var err error
		if path, err = LookPath(spec.Argv[0], cmp.Or(spec.Env["PATH"], e.env.Get("PATH")), dir); err != nil {
			return err
		}
	}
	child := &Child{ID: p.id, Account: spec.Account, Path: path, Argv: spec.Argv, Attr: &vfork.Attr{
		Dir: dir, Env: append(e.env.forChild(spec), markEntry(p.mark())), FileLocks: p.mark(), OwnsTerminal: spec.Terminal != nil,
	}}
	if who := spec.Account; who.Foreign() {
		child.Attr.Credential = &syscall.Credential{Uid: uint32(who.UID), Gid: uint32(who.GID), Groups: who.Groups}
	}

	var plumbing plumbing
	defer plumbing.closeChildEnds()
	if err := plumbing.connect(spec); err != nil {
		plumbing.closeOurEnds()
		return contract.ErrProcessLimit.Errorf("cannot start %s: %w", spec.Argv[0], err)
	}
	child.Attr.Files = plumbing.stdio[:]
	for _, extra := range spec.ExtraFiles {
		child.Attr.Files = append(child.Attr.Files, extra.Fd())
	}
	pid, err := e.options.Spawn(child)
	runtime.KeepAlive(spec.ExtraFiles)
	if err != nil {
		plumbing.closeOurEnds()
		return explain(err, spec, path, dir)
	}

	p.pid, p.startedAt, p.terminal = pid, time.Now(), plumbing.terminal
	p.input.open(plumbing.stdin, plumbing.terminal != nil)
	p.log = e.store.newLog(cmp.Or(spec.LogBytes, e.options.LogBytes), e.options.LogBytes)
	if spec.Owned {
		p.expectOwner()
	}
	p.pumps = plumbing.pumps
	if spec.OwnerTimeout > 0 {
		p.ownerTimer = time.AfterFunc(spec.OwnerTimeout, func() { p.cutShort(OwnerTimedOut) })
	}
	p.launched.Store(true)
	for _, pump := range p.pumps {
		pump.process = p
		go pump.run()
	}
	go p.supervise(child)
	return nil
}

// RestoreDir makes the engine's directory again if it has been removed. Every command that names
// no other starts there, so without it not even the command that would mend it could run.
func (e *Engine) RestoreDir() {
	dir, owner := e.options.Dir, e.options.DirOwner
	if _, err := os.Lstat(dir); dir == "" || !errors.Is(err, fs.ErrNotExist) {
		return
	}
	// If this fails, so does the start, with an error that names the directory.
	if os.MkdirAll(dir, 0o755) == nil && owner.Foreign() {
		_ = os.Lchown(dir, owner.UID, owner.GID)
	}
}

// LookPath finds the file that a command in dir with this PATH would run for name.
func LookPath(name, pathList, dir string) (string, error) {
	inDir := func(path string) string {
		if dir == "" || filepath.IsAbs(path) {
			return path
		}
		return dir + "/" + path
	}
	if strings.Contains(name, "/") {
		return inDir(name), nil
	}
	unusable := ""
	for entry := range strings.SplitSeq(pathList, ":") {
		path := inDir(cmp.Or(entry, ".") + "/" + name)
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if stat.Mode&0o111 != 0 {
			return path, nil
		}
		unusable = cmp.Or(unusable, path)
	}
	if unusable != "" {
		return unusable, nil
	}
	return "", contract.ErrProgramNotFound.Errorf("%s: command not found in PATH (%s)", name, pathList)
}

// UsualShell returns /bin/bash, or /bin/sh on a system without it.
func UsualShell() string {
	if unix.Access("/bin/bash", unix.X_OK) == nil {
		return "/bin/bash"
	}
	return "/bin/sh"
}

// ErrWorkDir is in the chain of a failed start whose cause is the work directory.
var ErrWorkDir = errors.New("work directory")

// explain names what a failed fork, which gives only a number, was about.
func explain(err error, spec *Spec, path, dir string) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if _, coded := errors.AsType[*contract.Error](err); coded || !ok {
		return err
	}
	if dir != "" {
		if _, err := os.Stat(dir + "/."); err != nil {
			return contract.AsError(err).Kind.Errorf("%w %s: %w", ErrWorkDir, dir, errors.Unwrap(err)).
				Suggest("Run the command in a directory that exists and that its user may enter.")
		}
	}
	info, statErr := os.Stat(path)
	switch {
	case errno == unix.ENOENT && statErr == nil:
		return contract.ErrProgramNotFound.Errorf("%s: its interpreter or dynamic loader does not exist", path).
			Suggest("Check its #! line, which must not end in a carriage return, or build it for this system.")
	case errno == unix.ENOENT, errno == unix.ENOTDIR:
		return contract.ErrProgramNotFound.Errorf("%s: %w", path, errno)
	case errno == unix.EACCES && statErr == nil && info.IsDir():
		return contract.ErrPermissionDenied.Errorf("%s is a directory: %w", path, errno).Suggest("Name a program.")
	case errno == unix.EACCES && statErr == nil && info.Mode()&0o111 == 0:
		return contract.ErrPermissionDenied.Errorf("%s is not executable: %w", path, errno).Suggest("Set its execute bit with chmod +x.")
	case errno == unix.EPERM && spec.Account.Foreign():
		return contract.ErrPermissionDenied.Errorf("cannot run %s as %s: %w", path, spec.Account.Name, errno).
			Suggest("Only a server that runs as root can start commands as another user.")
	case errno == unix.ENOEXEC:
		return contract.ErrProcessInvalid.Errorf("%s: %w", path, errno).
			Suggest("Begin a script with a #! line, and build a binary for this architecture.")
	case errno == unix.E2BIG:
		return contract.ErrCommandInvalid.Errorf("%s: %w", path, errno)
	case errno == unix.EINVAL && strings.ContainsRune(strings.Join(spec.Argv, ""), 0):
		return contract.ErrCommandInvalid.Errorf("%s: an argument holds a NUL", path)
	case errno == unix.EAGAIN, errno == unix.ENOMEM:
		return contract.ErrProcessLimit.Errorf("cannot start %s: %w", path, errno)
	}
	return &fs.PathError{Op: "start", Path: path + " in " + cmp.Or(dir, "."), Err: errno}
}
