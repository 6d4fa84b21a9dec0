// Package stopsignal tells a supervisor that it has been asked to stop.
//
// Package os/signal would cost it three threads more than the four that it needs. Those count when
// a machine has thousands of sandboxes: each takes one of its process ids, of which there may be only
// 32,768, and pivot_root looks at every one during each create. So the handler here is a few
// instructions, which write to a descriptor that Go's poller watches.
package stopsignal

import (
	"context"
	"os"

	"golang.org/x/sys/unix"
)

var signals = []os.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP}

// Catch returns a context that ends at the first SIGTERM, SIGINT or SIGHUP. From then on none of
// them ends the process. It is called once, and package os/signal is not used for these.
func Catch() (context.Context, error) { return catch() }
