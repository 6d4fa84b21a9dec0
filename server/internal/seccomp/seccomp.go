// Package seccomp turns a list of rules into a seccomp filter, and installs it.
package seccomp

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Rule decides the outcome of some system calls. The first rule that matches a call wins,
// and a call that matches none is allowed.
type Rule struct {
	Calls []uint32
	// When lists conditions on the arguments, all of which must hold.
	When []Condition
	Then Action
}

// Action is what happens in place of a call.
type Action uint32

// Notify stops the caller until the filter's listener answers. See [InstallWithListener].
const Notify Action = unix.SECCOMP_RET_USER_NOTIF

const allow Action = unix.SECCOMP_RET_ALLOW

// Fail makes a call return errno. With 0 the call succeeds, and does nothing.
func Fail(errno unix.Errno) Action { return Action(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// Condition looks at the low 32 bits of one argument, counted from 0.
type Condition struct {
	arg    uint32
	anyBit uint32
	noneOf []uint32
	equals *uint32
}

// HasAnyBit holds if the argument has at least one of the bits.
func HasAnyBit(arg, bits uint32) Condition { return Condition{arg: arg, anyBit: bits} }

// Is holds if the argument has this value.
func Is(arg, value uint32) Condition { return Condition{arg: arg, equals: &value} }

// IsNoneOf holds if the argument differs from each of the values.
func IsNoneOf(arg uint32, values ...uint32) Condition { return Condition{arg: arg, noneOf: values} }

// Filter is a list of rules.
type Filter struct {
	Rules []Rule
	// NewestCall, unless 0, is the newest call that the rules take into account. Newer calls
	// and those of other architectures, such as 32-bit ones, then fail with ENOSYS.
	// Otherwise they are allowed.
	NewestCall uint32
}

// Offsets in the kernel's struct seccomp_data. An argument's is that of its low half.
const (
	offsetCall = 0
	offsetArch = 4
	offsetArgs = 16
)

// Program returns the filter as classic BPF.
func (f Filter) Program() ([]unix.SockFilter, error) {
	if auditArch == 0 {
		return nil, errors.New("local sandboxes run on amd64 and arm64 only")
	}
	var a assembler
	unknown, known := a.newLabel(), a.newLabel()
	a.load(offsetArch)
	a.jump(unix.BPF_JEQ, auditArch, next, unknown)
	a.load(offsetCall)
	if f.NewestCall == 0 {
		a.jump(unix.BPF_JGE, 0, known, known) // always
		a.place(unknown)
		a.finish(allow)
	} else {
		a.jump(unix.BPF_JGT, f.NewestCall, unknown, known) // always
		a.place(unknown)
		a.finish(Fail(unix.ENOSYS))
	}
	a.place(known)
	for _, rule := range f.Rules {
		rule.assemble(&a)
	}
	a.finish(allow)
	return a.resolve()
}

// assemble expects the call's number to be loaded, and leaves it so for the next rule.
func (r Rule) assemble(a *assembler) {
	if len(r.Calls) == 0 {
		return
	}
	listed, conditionFailed, nextRule := a.newLabel(), a.newLabel(), a.newLabel()
	last := len(r.Calls) - 1
	for _, call := range r.Calls[:last] {
		a.jump(unix.BPF_JEQ, call, listed, next)
	}
	a.jump(unix.BPF_JEQ, r.Calls[last], listed, nextRule)

	a.place(listed)
	for _, condition := range r.When {
		a.load(offsetArgs + 8*condition.arg)
		if condition.anyBit != 0 {
			a.jump(unix.BPF_JSET, condition.anyBit, next, conditionFailed)
		}
		if condition.equals != nil {
			a.jump(unix.BPF_JEQ, *condition.equals, next, conditionFailed)
		}
		for _, value := range condition.noneOf {
			a.jump(unix.BPF_JEQ, value, conditionFailed, next)
		}
	}
	a.finish(r.Then)

	if len(r.When) > 0 {
		a.place(conditionFailed)
		a.load(offsetCall)
	}
	a.place(nextRule)
}

// Install applies the filter to the calling thread, and to all that it starts or executes.
// The thread needs no_new_privs, or CAP_SYS_ADMIN in its user namespace.
func (f Filter) Install() error {
	_, err := f.install(0)
	return err
}

// InstallWithListener applies the filter to every thread of the process. It returns the
// descriptor on which the calls that meet [Notify] arrive.
func (f Filter) InstallWithListener() (int, error) {
	return f.install(unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH |
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
}

func (f Filter) install(flags uintptr) (int, error) {
	program, err := f.Program()
	if err != nil {
		return 0, err
	}
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	result, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&header)))
	if errno != 0 {
		return 0, errno
	}
	return int(result), nil
}
