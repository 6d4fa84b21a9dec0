package main

import (
	"context"
	"time"
)

// onResize calls resize now and then, since Windows has no signal for a change of size.
func onResize(ctx context.Context, resize func()) {
	for ctx.Err() == nil {
		resize()
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
}
