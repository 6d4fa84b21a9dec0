// Package stage runs this same binary again for one step of a local sandbox's life.
//
// A stage is entered from its package's init function. That keeps it on the main
// thread, which per-thread privileges need, skips most other initialisers, and works
// in any program that links the server, whatever its main does.
//
// A stage that must start quickly imports little. Go initialises packages in the order of their
// paths, as far as their imports allow, so a package that imports path/filepath, os/exec or
// net/netip waits for nearly all of ours and of our libraries'. The test beside cmd/abx-server checks that.
package stage

import (
	"io"
	"os"
	"strconv"
)

// Self is this binary, even after its file was replaced or hidden.
const Self = "/proc/self/exe"

// Args returns the argument list that enters the named stage.
func Args(name string, args ...string) []string {
	return append([]string{"abx-server", name}, args...)
}

// Enter runs the stage and exits, if this process was started for it.
func Enter(name string, run func(args []string) error) {
	if len(os.Args) < 2 || os.Args[1] != name {
		return
	}
	if err := run(os.Args[2:]); err != nil {
		_, _ = os.Stderr.WriteString(err.Error() + "\n")
		os.Exit(1)
	}
	os.Exit(0)
}

// FDPath names an open descriptor, whatever the length or the permissions of its own path.
func FDPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// HoldStage does nothing until its standard input ends.
const HoldStage = "__abx-hold"

func init() {
	Enter(HoldStage, func([]string) error {
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	})
}
