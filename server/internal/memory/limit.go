// Package memory keeps the server within its share of a sandbox's memory, however many calls
// are in progress.
//
// [Plan] divides that share. The process engine keeps its part by slowing commands. Replies
// that must be built whole, such as a listing, draw on a [Budget] and wait their turn.
package memory

import (
	"os"
	"runtime/debug"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxOutput  = 32 << 20
	maxReplies = 256 << 20
)

// Plan is the number of bytes that the server allows itself.
type Plan int64

// Within returns the plan of a server that has this many bytes to itself. It leaves a part
// for the program's code and for what the kernel holds on its behalf, such as socket buffers.
func Within(room int64) Plan { return Plan(room / 8 * 5) }

// Shared returns the plan of a server whose commands use the same memory as it does: that
// of its container, or else of the machine. Half is left to them.
func Shared() Plan {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // It fails only for a bad address.
	total := int64(machine.Totalram) * int64(machine.Unit)
	// A container sees its own group at the root of cgroup v2 or v1.
	for _, name := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		text, _ := os.ReadFile(name) // A missing file, like the word "max", is no number and so no limit.
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			total = min(total, limit)
		}
	}
	return Within(total / 2)
}

// Output returns the bytes for the retained output of all commands.
func (p Plan) Output() int64 { return min(int64(p)/5, maxOutput) }

// Replies returns a new budget for replies. What calls ask for is a generous estimate,
// so one is refused only if it asks for twice the plan.
func (p Plan) Replies() *Budget { return NewBudget(min(int64(p)/4, maxReplies), 2*int64(p)) }

// LimitHeap makes the garbage collector work harder as the program nears the plan, where it would
// otherwise let garbage grow as large as what is in use. GOMEMLIMIT, if set, decides instead.
func (p Plan) LimitHeap() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(p))
	}
}
