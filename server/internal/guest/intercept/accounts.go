package intercept

import (
	"fmt"
	"math"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/seccomp"
)

// unchanged is the id -1, which leaves an id as it is.
const unchanged = math.MaxUint32

// maxAdvised bounds the memory of which processes have been told already.
const maxAdvised = 1024

// otherAccountRules catch a change to any id but root's and the sandbox's own.
func otherAccountRules() []seccomp.Rule {
	uid, gid := uint32(os.Geteuid()), uint32(os.Getegid())
	foreign := func(arg, own uint32) []seccomp.Condition {
		return []seccomp.Condition{seccomp.IsNoneOf(arg, 0, own, unchanged)}
	}
	// The effective id is the first argument of setuid, and the second of the longer calls.
	return []seccomp.Rule{
		{Then: seccomp.Notify, Calls: []uint32{unix.SYS_SETUID}, When: foreign(0, uid)},
		{Then: seccomp.Notify, Calls: []uint32{unix.SYS_SETGID}, When: foreign(0, gid)},
		{Then: seccomp.Notify, Calls: []uint32{unix.SYS_SETREUID, unix.SYS_SETRESUID}, When: foreign(1, uid)},
		{Then: seccomp.Notify, Calls: []uint32{unix.SYS_SETREGID, unix.SYS_SETRESGID}, When: foreign(1, gid)},
	}
}

// adviseAccounts tells a process, once, why it is about to get an error that explains nothing.
func (i *interceptor) adviseAccounts(n notification) {
	id := uint32(n.args[1])
	if n.call == unix.SYS_SETUID || n.call == unix.SYS_SETGID {
		id = uint32(n.args[0])
	}
	// A nested sandbox may have given the one id another number.
	for _, name := range []string{"uid_map", "gid_map"} {
		if mapped, _ := os.ReadFile(procPath(n.pid, name)); strings.HasPrefix(strings.TrimSpace(string(mapped)), fmt.Sprint(id, " ")) {
			return
		}
	}
	if i.advised[n.pid] {
		return
	}
	if len(i.advised) == maxAdvised {
		clear(i.advised)
	}
	i.advised[n.pid] = true

	// This shares the caller's own offset, so a log file is not written over.
	stderr, err := takeStderr(n.pid)
	if err != nil {
		return
	}
	defer unix.Close(stderr)
	writable := []unix.PollFd{{Fd: int32(stderr), Events: unix.POLLOUT}}
	if ready, _ := unix.Poll(writable, 0); ready == 0 {
		return // waiting for a full pipe would hold up every other call
	}
	advice := fmt.Sprintf("abx: this sandbox has no account with the id %d. For real, separate accounts, create it with --accounts.\n", id)
	_, _ = unix.Write(stderr, []byte(advice))
}

func takeStderr(pid uint32) (int, error) {
	process, err := unix.PidfdOpen(int(pid), 0)
	if err != nil {
		return 0, err // as for a thread that is not its process's first
	}
	defer unix.Close(process)
	return unix.PidfdGetfd(process, 2, 0)
}
