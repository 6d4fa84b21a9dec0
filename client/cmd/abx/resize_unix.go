//go:build unix

package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// onResize calls resize now, and whenever the user's terminal may have changed its size.
func onResize(ctx context.Context, resize func()) {
	changes := make(chan os.Signal, 1)
	signal.Notify(changes, syscall.SIGWINCH)
	defer signal.Stop(changes)
	for ctx.Err() == nil {
		resize()
		select {
		case <-changes:
		case <-ctx.Done():
		}
	}
}
