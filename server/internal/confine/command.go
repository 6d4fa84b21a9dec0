package confine

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/cgroup"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// confinedEnv tells a server that it is in a local sandbox, and which of its descriptors
// are cgroup files: the first, how many of them admit a command, and whether the count
// of out-of-memory kills follows.
const confinedEnv = "ABX_CONFINED"

func describeCgroups(first int, files Files) string {
	return fmt.Sprint(first, len(files.Cgroups), files.OOMEvents != nil)
}

type surroundings struct {
	cgroups   []*os.File
	oomEvents *os.File
}

// inside is nil outside a local sandbox. Its first use takes the variable and the
// descriptors out of what children inherit.
var inside = sync.OnceValue(func() *surroundings {
	var (
		first, count int
		countsOOM    bool
	)
	if _, err := fmt.Sscan(os.Getenv(confinedEnv), &first, &count, &countsOOM); err != nil {
		return nil
	}
	_ = os.Unsetenv(confinedEnv)
	adopt := func(fd int) *os.File {
		unix.CloseOnExec(fd)
		return os.NewFile(uintptr(fd), "cgroup")
	}
	s := &surroundings{}
	for fd := range count {
		s.cgroups = append(s.cgroups, adopt(first+fd))
	}
	if countsOOM {
		s.oomEvents = adopt(first + count)
	}
	return s
})

// Active reports whether this process is the server of a local sandbox, where [Prepare]
// can make a command root. The server calls it before it starts any child.
func Active() bool { return inside() != nil }

// Prepare returns what to execute, and changes attr, so that a command comes under the
// sandbox's limits and, if asked, is root in a user namespace of its own. The server
// stays outside those limits, and so survives a workload that reaches them.
func Prepare(path string, argv []string, attr *syscall.ProcAttr, asRoot bool) (string, []string, error) {
	s := inside()
	if s == nil || len(s.cgroups) == 0 && !asRoot {
		return path, argv, nil
	}
	// Report here what exec would have, since the helper can only print it.
	if err := unix.Access(path, unix.X_OK); err != nil {
		return path, argv, err
	}
	if asRoot {
		// The child of a non-dumpable process cannot be given an id map, so the helper
		// writes its own, with capabilities that it carries across exec.
		attr.Sys.Cloneflags |= unix.CLONE_NEWUSER
		attr.Sys.AmbientCaps, attr.Sys.Credential = rootCapabilities, nil
	}
	options := fmt.Sprint(asRoot, len(attr.Files), len(s.cgroups))
	for _, file := range s.cgroups {
		attr.Files = append(attr.Files, file.Fd())
	}
	return serverPath, stage.Args(commandStage, append([]string{options, path}, argv...)...), nil
}

// rootCapabilities reach only the sandbox's own files. SYS_ADMIN is for the id map.
var rootCapabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETGID,
	unix.CAP_SETUID, unix.CAP_SYS_CHROOT, unix.CAP_SYS_ADMIN,
}

// OOMKills returns how many processes the sandbox's memory limit has killed.
func OOMKills() uint64 {
	s := inside()
	if s == nil {
		return 0
	}
	return cgroup.OOMKills(s.oomEvents)
}

const commandStage = "__abx-command"

func init() {
	stage.Enter(commandStage, func(args []string) error {
		if len(args) < 3 {
			return errors.New("no command was given")
		}
		err := becomeCommand(args[0], args[1], args[2:])
		fmt.Fprintf(os.Stderr, "%s: %v\n", args[1], err)
		os.Exit(126)
		return nil
	})
}

func becomeCommand(options, program string, argv []string) error {
	var (
		asRoot       bool
		first, count int
	)
	if _, err := fmt.Sscan(options, &asRoot, &first, &count); err != nil {
		return err
	}
	if asRoot {
		idMap := []byte("0 " + strconv.Itoa(ID) + " 1")
		if err := errors.Join(
			os.WriteFile("/proc/self/setgroups", []byte("deny"), 0),
			os.WriteFile("/proc/self/uid_map", idMap, 0),
			os.WriteFile("/proc/self/gid_map", idMap, 0),
			installFilter(rootFilter()),
		); err != nil {
			return fmt.Errorf("become root: %w", err)
		}
	}
	for fd := first; fd < first+count; fd++ {
		if _, err := unix.Write(fd, []byte("0")); err != nil {
			return fmt.Errorf("come under the sandbox's limits: %w", err)
		}
		unix.CloseOnExec(fd)
	}
	return syscall.Exec(program, argv, os.Environ())
}
