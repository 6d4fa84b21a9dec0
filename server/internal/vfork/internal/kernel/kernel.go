//go:build amd64 || arm64

// Package kernel makes the system calls of package vfork, in assembly.
//
// It imports nothing that has an initialiser, so its own runs before that of package syscall.
package kernel

// Call is one system call. The assembly knows its layout.
type Call struct {
	Number uintptr
	Args   [6]uintptr
	// MayFail, unless 0, lets the child go on after an error.
	MayFail uintptr
}

// Program is all that a child does. The assembly knows its layout.
type Program struct {
	// Clone makes the child, which shares this process's memory.
	Clone Call
	// Calls is the first of an array, whose last is an exec.
	Calls *Call
	// Report is the descriptor to which the child writes Failure, before it exits.
	Report  uintptr
	Failure Failure
	// AllSignals has every bit set. They are blocked in the child until one of its calls
	// restores Mask, which is the parent's.
	AllSignals, Mask uint64
}

// Failure is the call that has ended a child.
type Failure struct{ Index, Errno uintptr }

// Run starts a child, and returns its pid or a negated errno once it has executed a program
// or has exited. The child uses no stack and runs no Go code. All that the program points to
// must be on the heap.
func Run(p *Program) int

// FileLimit is the soft and the hard limit on open files with which this process was started.
// Package syscall raises the soft one, and does not say what it was.
var FileLimit [2]uint64

func init() { getFileLimit(&FileLimit) }

func getFileLimit(limit *[2]uint64)
