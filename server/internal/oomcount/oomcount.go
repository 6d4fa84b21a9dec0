// Package oomcount reads how many processes a cgroup's memory limit has killed.
package oomcount

import (
	"bytes"
	"os"
	"strconv"
)

// Read returns the count in an open memory.events (cgroup v2) or memory.oom_control
// (cgroup v1). For a nil file it returns 0.
func Read(events *os.File) uint64 {
	text := make([]byte, 512)
	n, _ := events.ReadAt(text, 0) // the file is shorter than the buffer, so this always reports EOF
	_, after, _ := bytes.Cut(text[:n], []byte("\noom_kill "))
	count, _, _ := bytes.Cut(after, []byte("\n"))
	kills, _ := strconv.ParseUint(string(count), 10, 64)
	return kills
}
