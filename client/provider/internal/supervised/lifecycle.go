package supervised

import (
	"cmp"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// toLifecycle returns nil for the default, which a server of any release obeys.
func toLifecycle(spec provider.Spec) *controlv1.Lifecycle {
	asked := spec.Lifecycle
	if asked == (provider.Lifecycle{}) {
		return nil
	}
	lifecycle := &controlv1.Lifecycle{PauseAtDeadline: asked.PauseAtDeadline, ResumeOnUse: asked.ResumeOnUse}
	if asked.PauseAtDeadline {
		lifecycle.KeepPaused = durationpb.New(cmp.Or(asked.KeepPaused, provider.Forever))
		lifecycle.Lifetime = durationpb.New(cmp.Or(spec.Lifetime, provider.DefaultLifetime))
	}
	return lifecycle
}

func describeLifecycle(recorded *controlv1.Lifecycle) provider.Lifecycle {
	lifecycle := provider.Lifecycle{PauseAtDeadline: recorded.GetPauseAtDeadline(), ResumeOnUse: recorded.GetResumeOnUse()}
	if kept := recorded.GetKeepPaused().AsDuration(); kept != provider.Forever {
		lifecycle.KeepPaused = kept
	}
	return lifecycle
}
