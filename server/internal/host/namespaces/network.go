package namespaces

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/capture"
	"github.com/agent-sandbox-go/abx/server/internal/handshake"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
	"github.com/agent-sandbox-go/abx/server/internal/loopback"
)

const loadModules = "Run `sudo modprobe -a nf_tables nft_log nft_tproxy nfnetlink_log`, or use a kernel that has those modules."

// connect gives the sandbox its ways to egress: the proxy and, if the kernel allows, capture.
func (s *sandbox) connect(config machine.Config, report handshake.Report) error {
	proxyFile := os.NewFile(uintptr(report.Files[handshake.ProxyFile]), "proxy")
	defer proxyFile.Close()
	proxy, err := net.FileListener(proxyFile)
	if err != nil {
		return err
	}
	go func() { _ = config.Egress.Serve(proxy) }()

	if report.NoCapture != "" {
		s.noCapture = errors.New(report.NoCapture)
	} else {
		s.capture, s.noCapture = capture.Start(loopback.CaptureSockets{
			Route: report.Files[handshake.RouteFile], Netfilter: report.Files[handshake.NetfilterFile],
			Raw: report.Files[handshake.RawFile], Listener: report.Files[handshake.CaptureFile],
		}, config.Egress, config.HostPorts, capture.LoopbackOnly)
	}
	if s.noCapture == nil {
		return nil
	}
	config.Warn(fmt.Sprintf("Only programs that obey HTTP_PROXY have a network, and there is no DNS, because %v. %s", s.noCapture, loadModules))
	return s.SetHostPorts(config.HostPorts)
}

func (s *sandbox) SetHostPorts(ports []uint16) error {
	switch {
	case s.noCapture == nil:
		return s.capture.SetHostPorts(ports)
	case len(ports) > 0:
		return contract.ErrFeatureNotSupported.Errorf("a host port cannot be shown on this machine, because %w", s.noCapture).Suggest(loadModules)
	}
	return nil
}
