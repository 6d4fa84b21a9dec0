package process

// Mark is the number that all of a command's processes carry.
type Mark uint64

// Mark returns the command's mark, by which a later server can still find it.
func (p *Process) Mark() Mark { return Mark(p.mark()) }

// Kill ends what is left of a command that an earlier server started.
func (m Mark) Kill() {
	// Smaller numbers are no marks, and other processes may have them as their limit.
	if m >= 1<<markCounterBits && m < 1<<63 {
		tree := family{lowest: uint64(m), highest: uint64(m)}
		tree.kill()
	}
}
