package confine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// ErrRefused marks a failure that the kernel or its configuration causes, whatever the plan.
var ErrRefused = errors.New("the kernel refused")

// Files are the descriptors that a sandbox starts with.
type Files struct {
	// Log takes the server's output.
	Log *os.File
	// Inherited become the server's descriptors 3, 4 and so on.
	Inherited []*os.File
	// Cgroups are the files to which a command writes "0" to come under the limits.
	Cgroups []*os.File
	// OOMEvents is the cgroup file that counts out-of-memory kills, or nil.
	OOMEvents *os.File
}

// Sandbox is a running confinement. Killing Init ends everything in it.
type Sandbox struct {
	Init *os.Process
	// Proc is the sandbox's own /proc.
	Proc *os.File
	// Proxy listens on Plan.ProxyPort inside, or is nil.
	Proxy *os.File
}

const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// setupCapabilities hold only in the new user namespace, and only until the server starts.
var setupCapabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_SETGID, unix.CAP_SETUID,
	unix.CAP_SETPCAP, unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN, unix.CAP_MKNOD, unix.CAP_SETFCAP,
}

// Start builds the sandbox and returns once the server has been executed in it. It calls
// admit with the first process's id before that does anything. The sandbox dies with the
// calling thread, which must therefore be locked.
func Start(plan Plan, files Files, admit func(pid int) error) (*Sandbox, error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	o := order{Plan: plan, Binary: binary, Trees: map[string]int{}, Shifted: plan.HostUID != os.Geteuid()}
	extra := slices.Concat(files.Inherited, files.Cgroups)
	o.Env = append(slices.Clone(plan.Env), confinedEnv+"="+describeCgroups(3+len(files.Inherited), files))
	if files.OOMEvents != nil {
		extra = append(extra, files.OOMEvents)
	}
	o.Inherited = len(extra)
	if o.Shifted {
		trees, err := cloneTrees(&o)
		for target, tree := range trees {
			defer tree.Close()
			o.Trees[target] = 3 + len(extra)
			extra = append(extra, tree)
		}
		if err != nil {
			return nil, err
		}
	}

	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	link, theirs := os.NewFile(uintptr(pair[0]), "link"), os.NewFile(uintptr(pair[1]), "link")
	defer link.Close()
	cmd := stage.Command(confineStage)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = theirs, files.Log, files.Log, extra
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:                 namespaces,
		UidMappings:                []syscall.SysProcIDMap{{ContainerID: ID, HostID: plan.HostUID, Size: 1}},
		GidMappings:                []syscall.SysProcIDMap{{ContainerID: ID, HostID: plan.HostGID, Size: 1}},
		GidMappingsEnableSetgroups: o.Shifted,
		AmbientCaps:                setupCapabilities,
		Setsid:                     true,
	}
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		return nil, fmt.Errorf("%w to create the namespaces: %w", ErrRefused, errors.Unwrap(err))
	}
	sandbox := &Sandbox{Init: cmd.Process}
	// All this is done while the first process is starting up.
	if plan.HostSystem {
		o.SharedEtc = sharedEtc()
	}
	if err = cmp.Or(makeDirs(plan), admit(cmd.Process.Pid)); err == nil {
		err = sandbox.converse(link, o)
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, err
	}
	return sandbox, nil
}

func makeDirs(plan Plan) error {
	for _, name := range []string{ChangesDir, workDir, rootDir} {
		dir := filepath.Join(plan.Dir, name)
		if err := cmp.Or(os.Mkdir(dir, 0o755), os.Chown(dir, plan.HostUID, plan.HostGID)); err != nil {
			return err
		}
	}
	return nil
}

// What the inside half sends: descriptors with the first byte, then, unless the server
// has started and so closed the link, the kind of failure and its text.
const (
	sentFiles    = 'f'
	sentRefusal  = 'r'
	sentDiskFull = 'd'
	sentFailure  = 'e'
)

func (s *Sandbox) converse(link *os.File, o order) error {
	// No newline may follow: a byte that the inside half leaves unread resets the link.
	encoded, err := json.Marshal(o)
	if err == nil {
		_, err = link.Write(encoded)
	}
	if err != nil {
		return fmt.Errorf("send the plan: %w", err)
	}
	kind, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(2*4))
	n, rightsLen, _, _, err := unix.Recvmsg(int(link.Fd()), kind, rights, unix.MSG_CMSG_CLOEXEC)
	if err != nil || n == 0 {
		return errors.Join(errors.New("the sandbox's first process ended during set-up"), err)
	}
	rest, err := io.ReadAll(link)
	if err != nil {
		return err
	}
	if kind[0] == sentFiles {
		if err := s.receive(rights[:rightsLen]); err != nil || len(rest) == 0 {
			return err
		}
		kind, rest = rest[:1], rest[1:]
	}
	if kind[0] == sentRefusal {
		return fmt.Errorf("%w%s", ErrRefused, rest[len(ErrRefused.Error()):])
	}
	if kind[0] == sentDiskFull {
		return fmt.Errorf("write the sandbox's first files: %w", unix.ENOSPC)
	}
	return errors.New(string(rest))
}

func (s *Sandbox) receive(rights []byte) error {
	messages, err := unix.ParseSocketControlMessage(rights)
	if err != nil || len(messages) != 1 {
		return errors.Join(errors.New("no descriptors came from the sandbox"), err)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return err
	}
	s.Proc = os.NewFile(uintptr(fds[0]), "proc")
	if len(fds) > 1 {
		s.Proxy = os.NewFile(uintptr(fds[1]), "proxy")
	}
	return nil
}

// FDPath names an open descriptor, whatever the length or the permissions of its path.
func FDPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
