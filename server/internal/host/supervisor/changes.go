package supervisor

import (
	"context"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
)

func (s *supervisor) ListChanges(ctx context.Context, in *controlv1.ListChangesRequest) (*controlv1.ListChangesResponse, error) {
	var changes *controlv1.ListChangesResponse
	err := s.call(ctx, s.alive, func(ctx context.Context) (err error) {
		lister, able := s.machine.(machine.ChangeLister)
		if !able {
			return contract.ErrFeatureNotSupported.Errorf("this kind of sandbox cannot list its changed files")
		}
		changes, err = lister.ListChanges(ctx, in)
		return err
	})
	return changes, err
}
