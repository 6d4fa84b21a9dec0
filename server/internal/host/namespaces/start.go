package namespaces

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/handshake"
	"github.com/agent-sandbox-go/abx/server/internal/host/cgroup"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
	"github.com/agent-sandbox-go/abx/server/internal/host/namespaces/builder"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

const allowNamespaces = "Let this user create user namespaces. On Ubuntu 24.04 and later, give abx-server an AppArmor profile with " +
	"\"userns,\" or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Elsewhere, check user.max_user_namespaces " +
	"and kernel.unprivileged_userns_clone; in a container, its seccomp profile and its masked /proc. " +
	"Or use the docker provider (ABX_PROVIDER=docker)."

// Start implements [machine.Driver].
func (Driver) Start(ctx context.Context, config machine.Config) (machine.Machine, error) {
	s := &sandbox{description: config.Description, exited: make(chan struct{})}
	starter, theirStarter, err := handshake.Pair()
	if err != nil {
		return nil, err
	}
	defer starter.Close()
	files := builder.Files{Log: config.Log, Starter: theirStarter}
	built, err := s.build(ctx, config, &files)
	files.Close() // or the death of the server would go unnoticed
	if err != nil {
		return nil, explain(err)
	}
	s.init, s.procs = built.Init, procFS(built.Files[handshake.ProcFile])
	go s.watch()

	if err := s.bringUp(config, built, starter); err != nil {
		s.Kill()
		s.Wait()
		return nil, err
	}
	return s, nil
}

// build returns once the server has been executed in the new namespaces.
func (s *sandbox) build(ctx context.Context, config machine.Config, files *builder.Files) (*builder.Built, error) {
	var err error
	if files.Listener, err = config.Listener.File(); err != nil {
		return nil, err
	}
	// This comes first, since it may move the supervisor to another cgroup.
	lifetime := time.Until(s.description.GetLaunch().GetDeadline().AsTime())
	if warning := cgroup.OutliveLogin(ctx, s.unitName(), lifetime, s.description.GetLimits() != nil); warning != "" {
		config.Warn(warning)
	}
	admit := func(int) error { return nil }
	if s.description.GetLimits() != nil {
		if err := s.limit(ctx, files); err != nil {
			return nil, unenforceable(err)
		}
		admit = func(pid int) error { return unenforceable(s.group.AdmitServer(pid)) }
	}
	return builder.Start(newPlan(config), *files, admit)
}

// bringUp connects the sandbox to egress, and gives its server its orders.
func (s *sandbox) bringUp(config machine.Config, built *builder.Built, starter *os.File) error {
	proxy, err := adoptListener(built.Files[handshake.ProxyFile])
	if err != nil {
		return err
	}
	go func() { _ = config.Egress.Serve(proxy) }()

	launch := config.Launch
	launch.ListenerFd = layout.ListenerFD
	if _, set := launch.GetEnv()["PATH"]; set {
		launch.Env["PATH"] = searchPath(config.Description)
	}
	outcome, err := handshake.Order(starter, launch)
	if err != nil || outcome.GetReady() {
		return err
	}
	if err := control.OutcomeError(outcome); err != nil {
		return err
	}
	log, _ := os.ReadFile(filepath.Join(s.description.GetDir(), control.LogFile))
	return fmt.Errorf("its server ended before it was ready: %.2000s", log)
}

func adoptListener(fd int) (net.Listener, error) {
	file := os.NewFile(uintptr(fd), "listener")
	defer file.Close()
	return net.FileListener(file)
}

func newPlan(config machine.Config) builder.Plan {
	d := config.Description
	plan := builder.Plan{
		Dir: d.GetDir(), HostSystem: d.GetImageDir() == "", Hidden: d.GetHidden(),
		HostUID: int(d.GetHostUid()), HostGID: int(d.GetHostGid()),
		Hostname: d.GetId(), Account: d.GetAccount(), WorkDir: d.GetLaunch().GetWorkdir(),
		RuntimeFiles: config.RuntimeFiles, ProxyPort: machine.ProxyPort,
		Args: []string{"serve"},
		// The sandbox's own variables are for its commands. GODEBUG and the like must not steer the server.
		Env: []string{
			control.LaunchEnv + "=" + control.FromSocket + strconv.Itoa(layout.StarterFD),
			"PATH=" + searchPath(d), "HOME=/home/" + d.GetAccount(), "USER=" + d.GetAccount(), "LANG=C.UTF-8",
		},
	}
	for _, m := range d.GetMounts() {
		plan.Mounts = append(plan.Mounts, builder.Mount{Source: m.GetSource(), Target: m.GetTarget(), Writable: m.GetWritable()})
	}
	for _, dir := range []string{d.GetSnapshotDir(), d.GetImageDir()} {
		if dir != "" {
			plan.Layers = append(plan.Layers, treeIn(dir))
		}
	}
	return plan
}

func searchPath(d *controlv1.LocalLaunch) string {
	path, set := d.GetLaunch().GetEnv()["PATH"]
	if !set {
		path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/go/bin:/home/" + d.GetAccount() + "/.local/bin"
	}
	return path + ":" + layout.BinDir
}

// explain gives a builder's failure its code and its cure.
func explain(err error) error {
	failure, ok := errors.AsType[*handshake.Failure](err)
	switch {
	case ok && failure.Cause == handshake.Refused:
		return contract.ErrSandboxCreation.Errorf("cannot build a local sandbox: %w", err).Suggest(allowNamespaces)
	case ok && failure.Cause == handshake.DiskFull:
		return contract.ErrDiskFull.Errorf("cannot build a local sandbox: %w", err)
	}
	return err
}
