//go:build !amd64 && !arm64

package stopsignal

import (
	"context"
	"os/signal"
)

func catch() (context.Context, error) {
	ctx, _ := signal.NotifyContext(context.Background(), signals...)
	return ctx, nil
}
