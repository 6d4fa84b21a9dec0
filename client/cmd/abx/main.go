// Command abx creates sandboxes and works in them. Run `abx --help`.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	_ "github.com/agent-sandbox-go/abx/client/image" // lets local sandboxes run on images
	_ "github.com/agent-sandbox-go/abx/client/provider/docker"
	_ "github.com/agent-sandbox-go/abx/client/provider/kubernetes"
)

func main() {
	runProviderTestsIfAsked()
	// Dying of a closed pipe would leave a command running in the sandbox.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
