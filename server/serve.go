package server

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/app"
	"github.com/agent-sandbox-go/abx/server/internal/guest/launch"
)

const (
	defaultPort    = 9000
	defaultPtyPort = 9001
	loopbackHost   = "127.0.0.1"
)

func (s *Server) serveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "serve", Short: "Serve the sandbox's endpoints", Args: cobra.NoArgs, RunE: s.serve}
	cmd.Flags().String(hostKey, "", "`address` to listen on (default all with a token, else "+loopbackHost+")")
	cmd.Flags().Uint16(portKey, defaultPort, "`port` for every protocol; 0 picks a free one")
	cmd.Flags().Int(ptyPortKey, defaultPtyPort, "second `port` of the terminal's WebSocket; -1 for none")
	cmd.Flags().Int(envdPortKey, -1, "`port` for E2B's envd protocol alone, which its clients expect on 49983; -1 for none")
	cmd.Flags().Int(codePortKey, -1, "`port` for E2B's interpreter protocol alone, which its clients expect on 49999; -1 for none")
	cmd.Flags().String(commandsKey, "", "Python `file` of named commands")
	addPolicyFlags(cmd)
	return cmd
}

func (s *Server) serve(cmd *cobra.Command, _ []string) (err error) {
	if s.launch, err = launch.Take(); err != nil {
		return err
	}
	var startup startup
	if s.launch == nil {
		// The first call will be a health check, and the first use of the codec is slow.
		go wire.AppendReply(nil, &abxv1.HealthResponse{})
	} else {
		defer func() { s.launch.Report(err) }()
		if err := s.launch.HandOver(); err != nil {
			return err
		}
		if startup, err = s.readStartup(cmd); err != nil {
			return err
		}
	}
	from := settings{flags: cmd.Flags()}
	assembled, err := s.assemble(from)
	if err != nil {
		return err
	}
	defer assembled.Close()
	assembled.Memory.LimitHeap()
	if s.launch != nil {
		go assembled.Envd.Warm()
	}
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	var listeners []app.Listener
	if s.leavesPortsToWorkload(assembled, from, startup) {
		listeners, err = listenInPlaceOfPorts(assembled)
	} else {
		listeners, err = listen(assembled, from, log)
	}
	if err != nil {
		return err
	}
	if rules := assembled.Gate.Policy(); rules.Configured {
		for _, warning := range rules.Lint() {
			log.Warn(warning)
		}
	}
	if s.launch != nil {
		return s.serveLaunched(cmd.Context(), assembled, listeners, startup)
	}
	return assembled.Serve(cmd.Context(), listeners...)
}

// listen opens the ports, and last of all says where the server is.
func listen(assembled *app.App, from settings, log *slog.Logger) ([]app.Listener, error) {
	rules, host := assembled.Gate.Policy(), from.text(hostKey)
	if host == "" && !rules.HasTokens() {
		host = loopbackHost
		log.Info("there is no token, so only this machine can connect: set " + settingVariables[tokenKey] + ", or pass --host")
	}
	open := func(port int64) (net.Listener, error) {
		var config net.ListenConfig
		config.SetMultipathTCP(false) // No client asks for it, and it is slower to set up.
		listener, err := config.Listen(context.Background(), "tcp", net.JoinHostPort(host, strconv.FormatInt(port, 10)))
		if err != nil {
			return nil, contract.ErrConfig.Errorf("%w", err).Suggest("Stop what uses the port, or choose another address or port.")
		}
		return listener, nil
	}
	main, err := open(from.integer(portKey, defaultPort))
	if err != nil {
		return nil, err
	}
	listeners := []app.Listener{{Listener: main}}
	address := main.Addr().(*net.TCPAddr)
	if !rules.HasTokens() && !address.IP.IsLoopback() {
		log.Warn("there is no token, so anyone who can reach this address can use the server", "address", address)
	}
	if port := from.integer(ptyPortKey, defaultPtyPort); port >= 0 && port != int64(address.Port) && rules.Rule(contract.EndpointPtyConnect).Enabled {
		switch second, err := open(port); {
		case err == nil:
			listeners = append(listeners, app.Listener{Listener: second, Handler: assembled.TerminalHandler(second.Addr().(*net.TCPAddr).Port)})
		case from.isSet(ptyPortKey):
			main.Close()
			return nil, err
		default:
			log.Warn("terminals are served only on the main port", "cause", contract.AsError(err).Message)
		}
	}
	for key, face := range map[string]http.Handler{envdPortKey: assembled.Envd, codePortKey: assembled.Interpreter} {
		port := from.integer(key, -1)
		if port < 0 {
			continue
		}
		own, err := open(port)
		if err != nil {
			for _, listener := range listeners {
				listener.Close()
			}
			return nil, err
		}
		log.Info("also serving", key, own.Addr().(*net.TCPAddr).Port)
		listeners = append(listeners, app.Listener{Listener: own, Handler: assembled.Guard(face)})
	}
	log.Info("listening", "address", address, "version", contract.Version)
	return listeners, nil
}
