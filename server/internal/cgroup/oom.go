package cgroup

import (
	"bytes"
	"os"
	"strconv"
)

// OOMKills returns how many processes a memory limit has killed. events is the group's
// memory.events or memory.oom_control. Without one, the count is 0.
func OOMKills(events *os.File) uint64 {
	text := make([]byte, 512)
	n, _ := events.ReadAt(text, 0) // always short
	_, after, _ := bytes.Cut(text[:n], []byte("\noom_kill "))
	count, _, _ := bytes.Cut(after, []byte("\n"))
	kills, _ := strconv.ParseUint(string(count), 10, 64)
	return kills
}
