package namespaces

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/handshake"
	"github.com/agent-sandbox-go/abx/server/internal/host/cgroup"
	"github.com/agent-sandbox-go/abx/server/internal/host/idmap"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
	"github.com/agent-sandbox-go/abx/server/internal/host/namespaces/builder"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/orders"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

const allowNamespaces = "Let this user create user namespaces. On Ubuntu 24.04 and later, give abx-server an AppArmor profile with " +
	"\"userns,\" or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Elsewhere, check user.max_user_namespaces " +
	"and kernel.unprivileged_userns_clone. In Docker, run the container with `--security-opt seccomp=unconfined " +
	"--security-opt systempaths=unconfined`, which loosens its own confinement. " +
	"Or use the docker provider (ABX_PROVIDER=docker)."

// Start implements [machine.Driver].
func (Driver) Start(ctx context.Context, config machine.Config) (machine.Machine, error) {
	s := &sandbox{description: config.Description, exited: make(chan struct{})}
	began := time.Now()
	starter, theirStarter, err := handshake.Pair()
	if err != nil {
		return nil, err
	}
	defer starter.Close()
	files := builder.Files{Log: config.Log, Starter: theirStarter}
	built, err := s.build(ctx, config, &files)
	files.Close() // or the death of the server would go unnoticed
	if err != nil {
		cgroup.ReleaseLogin()
		return nil, explain(err)
	}
	s.procs = procFS(built.Files[handshake.ProcFile])
	changes, isWhole := built.Files[handshake.WholeRootFile]
	if s.isWhole = isWhole; isWhole {
		config.Warn("This kernel is older than 6.6, so to limit the disk the sandbox keeps a copy of its whole image in memory.")
	} else {
		changes = built.Files[handshake.ChangesFile]
	}
	s.changes = stage.FDPath(changes)
	go s.watch()

	// If the supervisor is told to stop, killing the server ends the wait for its answer.
	defer context.AfterFunc(ctx, s.Kill)()
	if err := s.bringUp(config, built, starter); err != nil {
		s.Kill()
		s.Wait()
		return nil, err
	}
	s.recordOrigin(ctx, began)
	return s, nil
}

// build returns once the server has been executed in the new namespaces.
func (s *sandbox) build(ctx context.Context, config machine.Config, files *builder.Files) (*handshake.Report, error) {
	var err error
	if files.Listener, err = config.Listener.File(); err != nil {
		return nil, err
	}
	if err := checkDiskLimit(s.description.GetLimits()); err != nil {
		return nil, err
	}
	// This comes first, since it may move the supervisor to another cgroup.
	lifetime := time.Until(s.description.GetLaunch().GetDeadline().AsTime())
	if warning := cgroup.OutliveLogin(ctx, s.unitName(), lifetime, s.needsCgroups()); warning != "" {
		config.Warn(warning)
	}
	if err := s.chooseIDs(ctx); err != nil {
		return nil, err
	}
	plan := s.newPlan(config)
	if plan.Binary, err = os.Executable(); err != nil {
		return nil, err
	}
	if s.needsCgroups() {
		if err := s.makeCgroups(ctx, files); err != nil {
			return nil, unenforceable(err)
		}
		plan.CgroupViews = s.group.Views()
	}
	if plan.Shifted {
		if files.Trees, err = cloneTrees(plan, s.ids); err != nil {
			return nil, err
		}
	}
	if err := s.makeDirs(plan); err != nil {
		return nil, err
	}
	if s.init, err = builder.Take(); err != nil {
		return nil, err
	}
	report, err := s.direct(plan, *files)
	if err != nil {
		s.init.Discard()
	}
	return report, err
}

func (s *sandbox) makeDirs(plan builder.Plan) error {
	for _, name := range plan.Subdirs() {
		dir := filepath.Join(plan.Dir, name)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		if err := os.Chown(dir, s.ids.Users.Host, s.ids.Groups.Host); err != nil {
			return err
		}
	}
	return nil
}

// direct gives the waiting builder its ids, and then the plan.
func (s *sandbox) direct(plan builder.Plan, files builder.Files) (*handshake.Report, error) {
	err := s.ids.Write(s.init.PID)
	if _, lacksHelpers := errors.AsType[*idmap.Unavailable](err); lacksHelpers {
		return nil, err
	}
	if err != nil {
		return nil, builder.Refused("to create the namespaces", err)
	}
	return s.init.Build(plan, files)
}

// bringUp limits the sandbox, connects it to egress, and only then gives its server its orders.
// The server's Go runtime is starting meanwhile.
func (s *sandbox) bringUp(config machine.Config, built *handshake.Report, starter *os.File) error {
	if s.group != nil {
		if err := s.group.Limit(); err != nil {
			return unenforceable(err)
		}
	}
	if err := s.connect(config, *built); err != nil {
		return err
	}
	launch := config.Launch
	launch.ListenerFd = layout.ListenerFD
	s.completeEnv(launch.GetEnv())
	outcome, err := orders.Give(starter, launch)
	if err != nil || outcome.GetReady() {
		return err
	}
	if err := control.OutcomeError(outcome); err != nil {
		return err
	}
	log, _ := os.ReadFile(filepath.Join(s.description.GetDir(), control.LogFile))
	return fmt.Errorf("its server ended before it was ready: %.2000s", log)
}

// explain gives a builder's failure its code and its cure.
func explain(err error) error {
	if lack, ok := errors.AsType[*idmap.Unavailable](err); ok {
		return contract.ErrFeatureNotSupported.Errorf("this machine cannot give a sandbox real accounts: %w", err).Suggest(lack.Cure)
	}
	failure, ok := errors.AsType[*handshake.Failure](err)
	switch {
	case ok && failure.Cause == handshake.Refused:
		return contract.ErrSandboxCreation.Errorf("cannot build a local sandbox: %w", err).Suggest(allowNamespaces)
	case ok && failure.Cause == handshake.ClosedHome:
		return contract.ErrSandboxCreation.Errorf("cannot build a local sandbox: %w", err).
			Suggest("Set ABX_HOME to a place that is not inside another user's private directory, or run abx without sudo.")
	case ok && failure.Cause == handshake.DiskFull:
		return contract.ErrDiskFull.Errorf("cannot build a local sandbox: %w", err)
	}
	return err
}
