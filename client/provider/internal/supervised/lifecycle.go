package supervised

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// toLifecycle returns nil for the default, which a server of any release obeys.
func toLifecycle(spec provider.Spec) *controlv1.Lifecycle {
	asked := spec.Lifecycle
	if asked == (provider.Lifecycle{}) {
		return nil
	}
	lifecycle := &controlv1.Lifecycle{PauseAtDeadline: asked.PauseAtDeadline, ResumeOnUse: asked.ResumeOnUse, DropMemory: asked.DropMemory}
	if asked.PauseAtDeadline {
		lifecycle.KeepPaused = durationpb.New(cmp.Or(asked.KeepPaused, provider.Forever))
		lifecycle.Lifetime = durationpb.New(cmp.Or(spec.Lifetime, provider.DefaultLifetime))
	}
	return lifecycle
}

func describeLifecycle(recorded *controlv1.Lifecycle) provider.Lifecycle {
	lifecycle := provider.Lifecycle{PauseAtDeadline: recorded.GetPauseAtDeadline(), ResumeOnUse: recorded.GetResumeOnUse(), DropMemory: recorded.GetDropMemory()}
	if kept := recorded.GetKeepPaused().AsDuration(); kept != provider.Forever {
		lifecycle.KeepPaused = kept
	}
	return lifecycle
}

// DropMemory is no method, since only one of the two providers is to have it.
func DropMemory(ctx context.Context, p *Provider, id string) error {
	_, err := p.supervisor(id).DropMemory(ctx, &controlv1.DropMemoryRequest{})
	return p.callError(ctx, id, err)
}

// isPausing is true from a sandbox's deadline until its supervisor has paused it.
func isPausing(record *controlv1.LocalRecord) bool {
	return record.GetLifecycle().GetPauseAtDeadline() && !record.GetPaused() && time.Now().After(record.GetDeadline().AsTime())
}

// findSettled is find that waits out such a pause. Until then the sandbox cannot be used, and
// must not be called paused either: a virtual machine is not yet safe on disk.
func (p *Provider) findSettled(ctx context.Context, id string) (*controlv1.LocalRecord, error) {
	for {
		record, err := p.find(ctx, id)
		if err != nil || !isPausing(record) {
			return record, err
		}
		if err := localstate.Wait(ctx); err != nil {
			return nil, err
		}
	}
}
