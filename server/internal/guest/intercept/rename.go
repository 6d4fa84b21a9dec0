package intercept

import (
	"crypto/rand"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/seccomp"
)

// ownCall, in the sixth argument that no rename uses, marks the renames of this package.
const ownCall = 0x61627821

var renameRule = seccomp.Rule{
	Then:  seccomp.Notify,
	Calls: append([]uint32{unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}, seccomp.OldRenameCalls...),
	When:  []seccomp.Condition{seccomp.IsNoneOf(5, ownCall)},
}

func isRename(call uint32) bool { return slices.Contains(renameRule.Calls, call) }

// mover makes directories of the image renameable.
type mover struct {
	root unix.Statx_t
	// mu has one tree moved at a time, since one may lie in another.
	mu sync.Mutex
}

const wantedFacts = unix.STATX_BASIC_STATS | unix.STATX_BTIME

func newMover() (*mover, error) {
	m := &mover{}
	return m, unix.Statx(unix.AT_FDCWD, "/", 0, wantedFacts, &m.root)
}

// stuckDirs returns the paths, as the server sees them, of those directories in a rename that
// may have a part in a lower layer.
func (m *mover) stuckDirs(n notification) (stuck []string) {
	type operand struct {
		dirFD int32
		path  uint64
	}
	operands := []operand{{int32(n.args[0]), n.args[1]}}
	if slices.Contains(seccomp.OldRenameCalls, n.call) {
		operands = []operand{{unix.AT_FDCWD, n.args[0]}}
	} else if n.call == unix.SYS_RENAMEAT2 && n.args[4]&unix.RENAME_EXCHANGE != 0 {
		operands = append(operands, operand{int32(n.args[2]), n.args[3]})
	}
	for _, o := range operands {
		name, err := n.readString(o.path)
		if err != nil {
			continue
		}
		start := "fd/" + strconv.Itoa(int(o.dirFD))
		if path.IsAbs(name) {
			start = "root"
		} else if o.dirFD == unix.AT_FDCWD {
			start = "cwd"
		}
		if full := procPath(n.pid, start) + "/" + strings.TrimRight(name, "/"); m.mayBeStuck(full) {
			stuck = append(stuck, full)
		}
	}
	return stuck
}

func (m *mover) mayBeStuck(full string) bool {
	var dir unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, full, unix.AT_SYMLINK_NOFOLLOW, wantedFacts, &dir); err != nil {
		return false
	}
	if dir.Mode&unix.S_IFMT != unix.S_IFDIR || dir.Dev_major != m.root.Dev_major || dir.Dev_minor != m.root.Dev_minor {
		return false
	}
	// overlayfs gives a link count of 1 to a directory that is in several layers. One that is only
	// in a lower layer was made before the sandbox's root was.
	isMerged := dir.Nlink == 1
	return isMerged || dir.Mask&m.root.Mask&unix.STATX_BTIME == 0 || nanoseconds(dir.Btime) <= nanoseconds(m.root.Btime)
}

func nanoseconds(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }

// free makes each directory renameable. If it cannot, the directory is left as it was and
// the caller gets the kernel's EXDEV.
func (m *mover) free(caller uint32, dirs []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, full := range dirs {
		parentPath, name := path.Split(full)
		if name == "" || name == "." || name == ".." {
			continue
		}
		parent, err := unix.Open(parentPath, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		if mayRenameIn(caller, parent) {
			rebuild(parent, name)
		}
		unix.Close(parent)
	}
}

// mayRenameIn spares the work for a caller whom the kernel will refuse anyway.
func mayRenameIn(caller uint32, parent int) bool {
	var process, dir unix.Stat_t
	if unix.Stat(procPath(caller, "."), &process) != nil || unix.Fstat(parent, &dir) != nil {
		return false
	}
	return process.Uid == 0 || process.Uid == dir.Uid || dir.Mode&0o022 != 0
}

// rebuild replaces a directory with an equal one that is only in the upper layer.
func rebuild(parent int, name string) {
	aside := ".abx-" + rand.Text()
	switch err := rename(parent, name, parent, aside); {
	case err == nil: // it was not stuck after all
	case errors.Is(err, unix.EXDEV):
		// All that needs room on the disk is done first, while failing still changes nothing.
		if copyUp(parent, name, 0) != nil {
			return
		}
		// Whether this ends or fails halfway, the same call below brings every entry back.
		_ = moveTree(parent, name, parent, aside, 0)
	default:
		return
	}
	_ = moveTree(parent, aside, parent, name, 0)
}
