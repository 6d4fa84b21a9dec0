package server

import (
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/app"
	"github.com/agent-sandbox-go/abx/server/internal/guest/intercept"
	"github.com/agent-sandbox-go/abx/server/internal/guest/spawn"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

// This file has what the server does differently as the first process of a local sandbox.

// adaptToLocal fits the configuration to the local sandbox around the server.
func (s *Server) adaptToLocal(sandbox *spawn.Sandbox, config *app.Config) error {
	if s.launch.HasOwnKernel() {
		err := sandbox.UseOwnKernel()
		config.Spawn, config.Memory = sandbox.Spawn, sandbox.Memory()
		return err
	}
	hasAccounts := s.launch.GetAccounts()
	if hasAccounts {
		if err := sandbox.UseAccounts(); err != nil {
			return err
		}
	}
	config.Spawn, config.Memory = sandbox.Spawn, sandbox.Memory()
	if err := intercept.Start(hasAccounts); err != nil {
		slog.Warn("a directory of the image cannot be renamed in one call", "cause", err)
	}
	return nil
}

// leavesPortsToWorkload reports whether the server stays off TCP, so that the workload can
// have ports 9000 and 9001. It does in a local sandbox, unless a template or a policy gives
// the workload a way to call it.
func (s *Server) leavesPortsToWorkload(assembled *app.App, from settings, u startup) bool {
	if s.launch == nil || spawn.Local() == nil {
		return false
	}
	byPolicy := assembled.Gate.Policy().AdmitsOthers()
	bySetting := slices.ContainsFunc([]string{commandsKey, ptyPortKey, envdPortKey, codePortKey}, from.isSet)
	// A ready_cmd may probe the server's port. If start_cmd names it too, the probe is of the workload.
	byProbe := strings.Contains(u.ready, ":9000") && !strings.Contains(u.start, "9000")
	startsServer := strings.TrimSpace(os.Getenv(control.StartEnv)) != "" && u.start == ""
	return !byPolicy && !bySetting && !byProbe && !startsServer && !s.launch.WasHandedOver()
}

// listenInPlaceOfPorts opens the sockets that stand for ports 9000 and 9001. A tunnel to one of
// those ports comes here if the workload does not listen there.
func listenInPlaceOfPorts(assembled *app.App) ([]app.Listener, error) {
	main, err := net.Listen("unix", layout.ServerSocket)
	if err != nil {
		return nil, err
	}
	listeners := []app.Listener{{Listener: main}}
	if !assembled.Gate.Policy().Rule(contract.EndpointPtyConnect).Enabled {
		return listeners, nil
	}
	terminals, err := net.Listen("unix", layout.TerminalSocket)
	if err != nil {
		main.Close()
		return nil, err
	}
	return append(listeners, app.Listener{Listener: terminals, Handler: assembled.TerminalHandler(defaultPtyPort)}), nil
}
