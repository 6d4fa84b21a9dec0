package builder

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/handshake"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/loopback"
)

// setUpNetwork names the sandbox and brings up its loopback. It adds to the report the sockets
// that the supervisor needs in this network namespace, and cannot make from outside.
func setUpNetwork(hostname string, report *handshake.Report) error {
	if err := unix.Sethostname([]byte(hostname)); err != nil {
		return os.NewSyscallError("sethostname", err)
	}
	if err := loopback.BringUp(); err != nil {
		return err
	}
	proxy, err := loopback.Listen(layout.ProxyPort)
	if err != nil {
		return fmt.Errorf("listen for the proxy: %w", err)
	}
	report.Files[handshake.ProxyFile] = proxy

	sockets, err := loopback.OpenCaptureSockets()
	if err != nil {
		report.NoCapture = err.Error()
		return nil
	}
	report.Files[handshake.RouteFile], report.Files[handshake.NetfilterFile] = sockets.Route, sockets.Netfilter
	report.Files[handshake.RawFile], report.Files[handshake.CaptureFile] = sockets.Raw, sockets.Listener
	return nil
}
