package seccomp

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

// label names a place in a program, so that no jump's distance is counted by hand.
type label int

// next is the instruction that follows a jump.
const next label = 0

// assembler writes a classic BPF program whose jumps lead forward to labels.
type assembler struct {
	program []unix.SockFilter
	labels  label
	places  map[label]int
	jumps   []pendingJump
}

type pendingJump struct {
	at              int
	ifTrue, ifFalse label
}

func (a *assembler) newLabel() label {
	a.labels++
	return a.labels
}

// place makes the label stand for the next instruction that is written.
func (a *assembler) place(l label) {
	if a.places == nil {
		a.places = map[label]int{}
	}
	a.places[l] = len(a.program)
}

func (a *assembler) load(offset uint32) {
	a.program = append(a.program, unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset})
}

// jump compares what was loaded last with value.
func (a *assembler) jump(comparison uint16, value uint32, ifTrue, ifFalse label) {
	a.jumps = append(a.jumps, pendingJump{len(a.program), ifTrue, ifFalse})
	a.program = append(a.program, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_K | comparison, K: value})
}

func (a *assembler) finish(action Action) {
	a.program = append(a.program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: uint32(action)})
}

// resolve fills in the distance of every jump, and returns the program.
func (a *assembler) resolve() ([]unix.SockFilter, error) {
	for _, jump := range a.jumps {
		var err error
		if a.program[jump.at].Jt, err = a.distance(jump.at, jump.ifTrue); err != nil {
			return nil, err
		}
		if a.program[jump.at].Jf, err = a.distance(jump.at, jump.ifFalse); err != nil {
			return nil, err
		}
	}
	return a.program, nil
}

func (a *assembler) distance(from int, to label) (uint8, error) {
	if to == next {
		return 0, nil
	}
	skipped := a.places[to] - from - 1
	if skipped < 0 || skipped > math.MaxUint8 {
		return 0, fmt.Errorf("the jump at instruction %d would skip %d instructions, and BPF allows 0 to 255", from, skipped)
	}
	return uint8(skipped), nil
}
