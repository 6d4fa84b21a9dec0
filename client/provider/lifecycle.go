package provider

import (
	"context"
	"time"
)

// Forever is how long a sandbox that does not expire is kept: its deadline is this far off.
const Forever = 50 * 365 * 24 * time.Hour

// Lifecycle lets a sandbox rest between uses. With the zero value the deadline ends a sandbox,
// paused or not, and only Resume continues a paused one.
type Lifecycle struct {
	// PauseAtDeadline makes the deadline pause the sandbox instead of ending it. However it was
	// paused, it is then kept for KeepPaused, and each resume gives it its Lifetime again.
	PauseAtDeadline bool `json:"pause_at_deadline,omitempty"`
	// KeepPaused needs PauseAtDeadline. Zero means [Forever].
	KeepPaused time.Duration `json:"keep_paused_ns,omitempty"`
	// DropMemory needs PauseAtDeadline and a [MemoryDropper]. A pause at the deadline then keeps only the files.
	DropMemory bool `json:"drop_memory,omitempty"`
	// ResumeOnUse makes a command, a call on a file or a connection to a port resume a paused
	// sandbox, instead of failing. Describing and listing it do not.
	ResumeOnUse bool `json:"resume_on_use,omitempty"`
}

// MemoryDropper can forget the memory of a paused sandbox, which frees that much of the disk. The
// sandbox keeps its id, its token and its files, and a resume starts it afresh.
type MemoryDropper interface {
	DropMemory(ctx context.Context, id string) error
}
