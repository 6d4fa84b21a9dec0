package process

import (
	"os"

	"golang.org/x/sys/unix"
)

// plumbing is both ends of a child's standard streams.
type plumbing struct {
	stdio     [3]uintptr
	childEnds []int

	stdin    *os.File
	terminal *terminal
	pumps    []*pump
}

func (pl *plumbing) connect(spec *Spec) error {
	if spec.Terminal != nil {
		terminal, slave, err := openTerminal(*spec.Terminal, spec.Account)
		if err != nil {
			return err
		}
		pl.childEnds = append(pl.childEnds, slave)
		pl.stdio = [3]uintptr{uintptr(slave), uintptr(slave), uintptr(slave)}
		pl.terminal, pl.stdin = terminal, terminal.master
		pl.pumps = append(pl.pumps, newPump(terminal.master, Terminal))
		return nil
	}

	null, err := openNull()
	if err != nil {
		return err
	}
	pl.stdio = [3]uintptr{null.Fd(), null.Fd(), null.Fd()}
	if spec.Stdin {
		if pl.stdin, err = pl.pipe(0, spec); err != nil {
			return err
		}
	}
	if spec.Discard {
		return nil
	}
	for _, stream := range [...]Stream{Stdout, Stderr} {
		if stream == Stderr && spec.MergeOutput {
			pl.stdio[Stderr] = pl.stdio[Stdout]
			break
		}
		file, err := pl.pipe(int(stream), spec)
		if err != nil {
			return err
		}
		pl.pumps = append(pl.pumps, newPump(file, stream))
	}
	return nil
}

// pipe gives the child a blocking end as descriptor n, and returns the other, pollable one.
func (pl *plumbing) pipe(n int, spec *Spec) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	ours, theirs := ends[0], ends[1]
	if n == 0 {
		ours, theirs = theirs, ours
	}
	if who := spec.Account; who.Foreign() {
		// Otherwise the child cannot open /dev/stdout.
		_ = unix.Fchown(theirs, who.UID, who.GID)
	}
	pl.childEnds = append(pl.childEnds, theirs)
	pl.stdio[n] = uintptr(theirs)
	_, _ = unix.FcntlInt(uintptr(ours), unix.F_SETFL, unix.O_NONBLOCK)
	return os.NewFile(uintptr(ours), "pipe"), nil
}

func (pl *plumbing) closeChildEnds() {
	for _, fd := range pl.childEnds {
		unix.Close(fd)
	}
}

func (pl *plumbing) closeOurEnds() {
	if pl.stdin != nil {
		pl.stdin.Close()
	}
	for _, pump := range pl.pumps {
		pump.file.Close()
	}
}
