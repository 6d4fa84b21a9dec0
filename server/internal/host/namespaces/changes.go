package namespaces

import (
	"context"
	"fmt"
	"time"

	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/host/layer"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
	"github.com/agent-sandbox-go/abx/server/internal/overlaydiff"
)

var _ machine.ChangeLister = (*sandbox)(nil)

// origin is a sandbox's files when it became ready.
type origin struct {
	stack    layer.Stack
	baseline overlaydiff.Baseline
	// err does not fail the start, since most sandboxes are never asked for their changes.
	err error
}

// recordOrigin is called when the sandbox, whose building started at began, is ready.
func (s *sandbox) recordOrigin(ctx context.Context, began time.Time) {
	stack := layer.Stack{IDs: s.ids, Changes: s.changes, Snapshot: treeIn(s.description.GetSnapshotDir()), Image: s.image}
	if s.isWhole {
		stack.Copied = began
	}
	baseline, err := stack.Record(ctx)
	s.origin = origin{stack, baseline, err}
}

func (s *sandbox) ListChanges(ctx context.Context, request *controlv1.ListChangesRequest) (*controlv1.ListChangesResponse, error) {
	if s.origin.err != nil {
		return nil, fmt.Errorf("the sandbox's files could not be noted at its start: %w", s.origin.err)
	}
	return s.origin.stack.Compare(ctx, s.origin.baseline, request)
}
