package machine

import (
	"context"

	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// ChangeLister is a [Machine] that can tell how its files differ from when it became ready.
type ChangeLister interface {
	ListChanges(ctx context.Context, request *controlv1.ListChangesRequest) (*controlv1.ListChangesResponse, error)
}
