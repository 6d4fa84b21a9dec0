package server

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"os"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/app"
	"github.com/agent-sandbox-go/abx/server/internal/deadline"
	"github.com/agent-sandbox-go/abx/server/internal/face/control"
	_ "github.com/agent-sandbox-go/abx/server/internal/guest/buildstep" // the stage that runs a Dockerfile's RUN
	"github.com/agent-sandbox-go/abx/server/internal/guest/container"
	"github.com/agent-sandbox-go/abx/server/internal/guest/spawn"
	_ "github.com/agent-sandbox-go/abx/server/internal/guest/vminit" // the first process of a virtual machine
	_ "github.com/agent-sandbox-go/abx/server/internal/host"         // the stages that the local provider runs
)

// obeyLaunch lays the description of the provider that started the server over config.
func (s *Server) obeyLaunch(config *app.Config) (err error) {
	d := s.launch
	config.PolicyOptions.OwnerToken = d.GetToken()
	config.ExtraEnv, config.User, config.Workdir = maps.Clone(d.GetEnv()), d.GetUser(), d.GetWorkdir()
	config.PolicyOptions.Getenv = func(name string) string {
		delete(config.ExtraEnv, name) // a policy's token is not for commands
		return cmp.Or(d.GetEnv()[name], os.Getenv(name))
	}
	if err := s.keepJournal(config); err != nil {
		return err
	}
	if d.GetGateway() {
		if err := container.JoinGateway(config); err != nil {
			return err
		}
	}
	if sandbox := spawn.Local(); sandbox != nil {
		if err := s.adaptToLocal(sandbox, config); err != nil {
			return err
		}
	} else if container.Injected() {
		if err := container.Adapt(config); err != nil {
			return err
		}
	}
	if s.ownsMachine() {
		s.furnishImage(config)
	}
	if config.Workdir == "" {
		config.Workdir, _ = os.Getwd() // or else the base directory
	}
	if len(d.GetPolicy()) > 0 {
		if config.Policy, err = parsePolicy("the sandbox's policy", d.GetPolicy()); err != nil {
			return err
		}
	}
	base, groups := config.BaseDir, config.PolicyOptions.Groups
	config.Refit = func(changed *app.Config, switched map[contract.Group]bool) error {
		maps.Copy(switched, groups)
		changed.BaseDir, changed.PolicyOptions.Groups = base, switched
		return s.fitToPolicy(changed)
	}
	return s.fitToPolicy(config)
}

// fitToPolicy sets what depends on a sandbox's policy and group switches.
func (s *Server) fitToPolicy(config *app.Config) error {
	switch {
	case config.BaseDir != "":
	case config.Policy == nil && config.PolicyOptions.Preset == "":
		config.BaseDir = "/" // the sandbox is the only boundary
	case !strings.HasPrefix(config.Workdir+"/", "/home/user/"):
		config.BaseDir = config.Workdir
	}
	if runsAnyCommand(config.Policy, config.PolicyOptions) {
		// RunCode needs this group. A switch from code is the weakest, so a policy can turn it off.
		groups := map[contract.Group]bool{contract.GroupDevTools: true}
		maps.Copy(groups, config.PolicyOptions.Groups)
		config.PolicyOptions.Groups = groups
	}
	return s.closeWaysToRoot(config)
}

// runsAnyCommand reports whether a policy leaves the shell open, so that running code adds no power.
func runsAnyCommand(document *policy.Document, options policy.Options) bool {
	if document == nil && options.Preset == "" && len(options.Groups) == 0 {
		return true
	}
	compiled, err := policy.Compile(document, options)
	if err != nil {
		return false // the gate reports it
	}
	shell := compiled.Rule(contract.EndpointShell)
	return shell.Enabled && len(shell.Params.AllowCommands)+len(shell.Params.DenyCommands) == 0
}

// serveLaunched adds the control face and the provider's listener, and serves until the deadline.
func (s *Server) serveLaunched(ctx context.Context, assembled *app.App, listeners []app.Listener, startup startup) error {
	own, err := s.launch.Listener()
	if err != nil {
		return err
	}
	if own != nil {
		listeners = append(listeners, app.Listener{Listener: own})
	}
	if s.ownsMachine() {
		stopSudo := s.offerSudo(assembled)
		defer stopSudo()
	}
	if spawn.Local() != nil {
		// The supervisor uses SIGKILL, so a gentler signal can only be the workload's.
		ctx = context.WithoutCancel(ctx)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var end *deadline.Deadline
	if at := s.launch.GetDeadline(); at != nil {
		end = deadline.New(at.AsTime())
		go func() {
			<-end.Passed()
			stop()
		}()
	}
	// A template's commands may call the server, so it serves while they run. A provider
	// waits for the report, or for an answer from the control face.
	face, ready, failure := control.New(ctx, s.launch.GetToken(), end, s.journal), make(chan struct{}), make(chan error, 1)
	if spawn.Local() == nil && container.Injected() {
		face.Measure = container.NewMeter().Measure
	}
	if s.launch.HasOwnKernel() {
		go s.acceptRenewals(assembled, face.Renew)
	}
	assembled.Mount(func(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, control.Prefix) },
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-ready:
				face.ServeHTTP(w, r)
			case <-ctx.Done():
				panic(http.ErrAbortHandler)
			}
		}))
	go func() {
		err := startup.run(ctx, assembled)
		if err == nil {
			s.launch.Report(nil)
			close(ready)
		} else {
			stop()
		}
		failure <- err
	}()
	err = assembled.Serve(ctx, listeners...)
	stop()
	return cmp.Or(err, <-failure)
}
