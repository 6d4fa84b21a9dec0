package supervised

import (
	"context"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/client/internal/filechange"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// Changes lists the files that differ from when the sandbox became ready.
func (p *Provider) Changes(ctx context.Context, id string, options provider.ChangeOptions) ([]provider.Change, error) {
	listed, err := p.supervisor(id).ListChanges(ctx, filechange.Request(options))
	switch {
	case connect.CodeOf(err) == connect.CodeUnimplemented && wire.FromRPCError(err) == nil:
		return nil, contract.ErrFeatureNotSupported.Errorf("the abx-server that started this sandbox cannot list changed files").
			Suggest("Upgrade abx-server, and create the sandbox again.")
	case err != nil:
		return nil, p.callError(ctx, id, err)
	case listed.GetTooMany():
		return nil, filechange.TooMany()
	}
	return filechange.Describe(listed.GetChanges(), options), nil
}
