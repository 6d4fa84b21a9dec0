package supervised

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/serverbin"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/launch"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// Create starts a sandbox and returns once it is ready.
func (p *Provider) Create(ctx context.Context, spec provider.Spec) (*provider.Handle, error) {
	if err := p.root.Prepare(); err != nil {
		return nil, err
	}
	withoutLifecycle := spec
	withoutLifecycle.Lifecycle = provider.Lifecycle{} // a virtual machine has all of that
	if vm := p.kind.VM; vm != nil {
		if err := errors.Join(withoutLifecycle.Check(p), vm.Check()); err != nil {
			return nil, contract.AsError(err)
		}
	} else if err := spec.Check(p); err != nil {
		return nil, err
	}
	id := ids.New(spec.RetryKey)
	if record, err := p.confirm(ctx, id); err == nil {
		return p.handle(id, record), nil
	}
	var b blueprint
	defer b.release()
	if err := p.draw(ctx, &b, spec); err != nil {
		return nil, err
	}
	var sweeping sync.WaitGroup
	defer sweeping.Wait()
	sweeping.Go(func() { p.sweepNowAndThen(ctx, time.Now(), id) })
	return p.start(ctx, id, b.LocalLaunch)
}

// start runs a sandbox under the id, or returns the one that has it.
func (p *Provider) start(ctx context.Context, id string, description *controlv1.LocalLaunch) (*provider.Handle, error) {
	server, err := serverbin.Find(p.server)
	if err == nil && (description.GetImageDir() != "" || p.kind.VM != nil) {
		err = serverbin.CheckStatic(server, runtime.GOARCH)
	}
	if err != nil {
		return nil, err
	}
	description.Id, description.Dir = id, p.dir(id)
	order, err := launch.Marshal(description)
	if err != nil {
		return nil, err
	}
	held, record, err := p.claim(ctx, id)
	if held != nil {
		if record, err = p.runSupervisor(ctx, server, held, order); err != nil && abandoned(p.dir(id)) {
			// The server binary may be what failed, and then it has left only a log.
			_ = p.remove(context.WithoutCancel(ctx), p.dir(id))
			if held, err := localstate.Seize(p.dir(id)); err == nil {
				_ = os.Remove(filepath.Join(p.dir(id), control.LogFile))
				_ = os.Remove(p.dir(id))
				localstate.Release(held)
			}
		}
	}
	if err != nil {
		return nil, contract.AsError(err)
	}
	return p.handle(id, record), nil
}

// confirm is read that also hears from the supervisor. The lock alone can mislead a retry:
// a killed supervisor keeps it for a moment, and whoever clears up after one takes it.
func (p *Provider) confirm(ctx context.Context, id string) (*controlv1.LocalRecord, error) {
	if _, err := p.read(id); err != nil {
		return nil, err
	}
	if _, err := p.supervisor(id).Describe(ctx, &controlv1.DescribeRequest{}); err != nil {
		return nil, p.notFound(id)
	}
	return p.read(id)
}

// claim returns the id's directory, empty and locked, or the record of the sandbox that
// another create with the same retry key has started there.
func (p *Provider) claim(ctx context.Context, id string) (*os.File, *controlv1.LocalRecord, error) {
	for ctx.Err() == nil {
		held, err := localstate.Claim(p.dir(id))
		switch {
		case errors.Is(err, localstate.ErrBusy):
			if record, err := p.confirm(ctx, id); !errors.Is(err, contract.ErrSandboxNotFound) {
				return nil, record, err
			}
			err = localstate.Wait(ctx)
		case err == nil:
			if leftovers, _ := held.Readdirnames(1); len(leftovers) == 0 {
				return held, nil, nil
			}
			localstate.Release(held)
			err = p.remove(ctx, p.dir(id))
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return nil, nil, ctx.Err()
}

// runSupervisor hands the locked directory to a new supervisor. If that fails, the
// supervisor has gone when it returns.
func (p *Provider) runSupervisor(ctx context.Context, server string, held *os.File, order []byte) (*controlv1.LocalRecord, error) {
	release := localstate.Release
	defer func() { release(held) }()
	log, err := os.OpenFile(filepath.Join(held.Name(), control.LogFile), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(server, control.SuperviseArg)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = "/", log, log, []*os.File{held}
	// Every processor that Go may use costs memory and a thread. It takes a second when it has bytes to relay.
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1")
	link, reaped, err := startDetached(cmd)
	if err != nil {
		return nil, contract.ErrSandboxCreation.Errorf("run %s: %w", server, err)
	}
	defer link.Close()
	stop := context.AfterFunc(ctx, func() { link.Close() })
	// If any of this fails there is no outcome, which is reported below.
	_, _ = link.Write(order)
	_ = link.CloseWrite()
	answer, _ := io.ReadAll(io.LimitReader(link, 1<<20))
	var outcome controlv1.Outcome
	_ = proto.Unmarshal(answer, &outcome)

	if stop() && outcome.GetReady() {
		release = func(held *os.File) { held.Close() } // the lock is the supervisor's now
		return p.read(filepath.Base(held.Name()))
	}
	_ = cmd.Process.Kill()
	<-reaped
	if err := errors.Join(ctx.Err(), control.OutcomeError(&outcome)); err != nil {
		return nil, err
	}
	said, _ := io.ReadAll(io.NewSectionReader(log, 0, 2000))
	return nil, contract.ErrSandboxCreation.Errorf("%s ended without starting a sandbox: %s", server, bytes.TrimSpace(said)).
		Suggest("Check that it is an abx-server of release " + contract.Version + ".")
}
