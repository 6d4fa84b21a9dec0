package supervised

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/serverbin"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/launch"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// VM is what a provider of virtual machines adds to a create.
type VM interface {
	// Check says quickly whether this host can run one.
	Check() error
	// Size fills in the default sizes, and refuses those that are out of range.
	Size(asked provider.Resources) (provider.Resources, error)
	// Describe says what the machine is made from. imageDir is "" for the default root.
	Describe(ctx context.Context, imageDir string, progress func(provider.Progress)) (*controlv1.MicroVM, error)
}

// reviveTime bounds the wait for a supervisor that another process is starting.
const reviveTime = 30 * time.Second

// isAsleep reports whether a sandbox is paused on disk.
func (p *Provider) isAsleep(id string) bool {
	if p.kind.VM == nil {
		return false
	}
	_, err := os.Lstat(filepath.Join(p.dir(id), control.AsleepFile))
	return err == nil
}

// outlivesSupervisor reports whether a sandbox is paused on disk, and has time left.
func (p *Provider) outlivesSupervisor(id string) bool {
	if !p.isAsleep(id) {
		return false
	}
	_, err := p.read(id)
	return !errors.Is(err, contract.ErrSandboxNotFound)
}

// revive gives a new supervisor to a sandbox that is paused on disk, as after a restart of the
// host. If another process is doing that, it waits a moment instead.
func (p *Provider) revive(ctx context.Context, id string, record *controlv1.LocalRecord) error {
	server, err := serverbin.Find(p.server)
	if err != nil {
		return err
	}
	held, err := localstate.Seize(p.dir(id))
	if err != nil {
		return localstate.Wait(ctx)
	}
	order, err := p.orderToRevive(id, record)
	if err != nil {
		localstate.Release(held)
		return contract.ErrProvider.Errorf("read the paused sandbox %s:%s: %w", p.kind.Name, id, err)
	}
	_, err = p.runSupervisor(ctx, server, held, order)
	return err
}

func (p *Provider) orderToRevive(id string, record *controlv1.LocalRecord) ([]byte, error) {
	encoded, err := os.ReadFile(filepath.Join(p.dir(id), control.AsleepFile))
	if err != nil {
		return nil, err
	}
	description := &controlv1.LocalLaunch{}
	if err := proto.Unmarshal(encoded, description); err != nil {
		return nil, err
	}
	if description.GetLaunch() == nil || description.GetMicrovm() == nil {
		return nil, errors.New("its description is damaged")
	}
	description.Launch.Deadline, description.Microvm.Asleep = record.GetDeadline(), true
	description.SnapshotDir = "" // it has its own copy by now
	return launch.Marshal(description)
}

// revivingClient makes a call again if it has reached a dying supervisor of a sandbox that lives on.
type revivingClient struct {
	provider *Provider
	id       string
	plain    controlclient.Client
}

func (c revivingClient) Do(request *http.Request) (*http.Response, error) {
	response, err := c.plain.Do(request)
	if err == nil || request.Context().Err() != nil || request.GetBody == nil || !c.provider.isAsleep(c.id) {
		return response, err
	}
	again := request.Clone(request.Context())
	if again.Body, err = request.GetBody(); err != nil {
		return nil, err
	}
	return c.plain.Do(again)
}
