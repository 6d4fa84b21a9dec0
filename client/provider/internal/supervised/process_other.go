//go:build !linux

package supervised

import (
	"context"
	"net"
	"os"
	"os/exec"

	"github.com/agent-sandbox-go/abx/client/internal/localstate"
)

// These let the package build. New refuses before any of them can be reached.

func dialSocket(context.Context, string, string) (net.Conn, error) {
	return nil, localstate.Supported()
}

func startDetached(*exec.Cmd) (*net.UnixConn, <-chan struct{}, error) {
	return nil, nil, localstate.Supported()
}

func openInTree(string, string) (*os.File, error) { return nil, localstate.Supported() }

func watchPeer(net.Conn) *os.File { return nil }
func awaitExit(*os.File)          {}
