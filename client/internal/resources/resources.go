// Package resources checks the limits that a container's sandbox, or a template, asks for.
package resources

import (
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// Check refuses limits that are too small for the server to run, or larger than any machine.
func Check(r provider.Resources) error {
	valid := unsetOrWithin(r.CPUs, 0.01, 4096) &&
		unsetOrWithin(r.MemoryMiB, 32, 1<<30) &&
		unsetOrWithin(r.DiskMiB, 64, 1<<30) &&
		unsetOrWithin(r.Processes, 32, 1<<20)
	if valid {
		return nil
	}
	return contract.ErrInvalidArgument.Errorf("a limit is out of range: %g CPUs, %d MiB of memory, %d MiB of disk, %d processes", r.CPUs, r.MemoryMiB, r.DiskMiB, r.Processes).
		Suggest("The server counts against them too. Ask for at least 0.01 CPUs, 32 MiB of memory, 64 MiB of disk and 32 processes, or 0 for no limit.")
}

func unsetOrWithin[T int64 | float64](value, least, most T) bool {
	return value == 0 || (least <= value && value <= most)
}
