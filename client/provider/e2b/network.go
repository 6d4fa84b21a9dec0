package e2b

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

func (c cloud) SetNetwork(ctx context.Context, id string, network provider.Network) error {
	if err := c.checkNetwork(ctx, network); err != nil {
		return err
	}
	_, err := c.Do(ctx, e2bapi.Call{Method: http.MethodPut, Path: e2bapi.Path(id, "/network"), Body: e2bapi.Rules(network)})
	return err
}

// checkNetwork refuses rules that the service cannot enforce.
func (c cloud) checkNetwork(ctx context.Context, network provider.Network) error {
	if network.Off {
		return nil
	}
	// In E2B's rules the allow list always wins, so nothing in it can be denied again.
	narrows := slices.ContainsFunc(network.Deny, func(entry string) bool { return entry != e2bapi.AllTraffic })
	if narrows && len(network.Allow) > 0 {
		return contract.ErrFeatureNotSupported.Errorf("the e2b provider cannot deny part of what it allows").
			Suggest("Give only an allow list, which refuses all else, or only a deny list.")
	}
	named := slices.IndexFunc(network.Deny, func(entry string) bool { return !isAddressOrRange(entry) })
	withPort := slices.IndexFunc(network.Allow, func(entry string) bool { return strings.Contains(entry, ":") && !isAddressOrRange(entry) })
	if named < 0 && withPort < 0 {
		return nil
	}
	if ours, err := c.isServe(ctx); ours || err != nil {
		return err
	}
	if withPort >= 0 {
		return contract.ErrFeatureNotSupported.Errorf("E2B's rules have no ports, as %q does", network.Allow[withPort]).
			Suggest("Allow the host without a port.")
	}
	return contract.ErrFeatureNotSupported.Errorf("E2B can deny only addresses and CIDR ranges, and not %q", network.Deny[named]).
		Suggest("Give an allow list of domains instead, which refuses all else.")
}

func isAddressOrRange(entry string) bool {
	_, addressErr := netip.ParseAddr(entry)
	_, rangeErr := netip.ParsePrefix(entry)
	return addressErr == nil || rangeErr == nil
}

// isServe asks whether the service is an `abx serve`, which marks each of its replies.
func (c cloud) isServe(ctx context.Context) (bool, error) {
	header, err := c.Do(ctx, e2bapi.Call{Method: http.MethodGet, Path: "/health"})
	if header == nil || errors.Is(err, contract.ErrConnection) {
		return false, err
	}
	return header.Get(e2bapi.ServeHeader) != "", nil
}
