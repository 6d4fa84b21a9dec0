// Package e2b runs sandboxes on E2B's cloud, or on an `abx serve`. The client
// package imports it, so the setting provider = "e2b" is all that it takes.
//
// E2B's own sandboxes run its envd, not abx-server. There a cut connection is an
// error, a kill reaches only a command's first process, and an interrupted
// write leaves part of a file. Through `abx serve` every promise holds.
package e2b

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const name = "e2b"

func init() {
	config.DeclareProviderKeys(name, "sandbox_url")
	provider.Register(name, open)
}

// Options configure the provider. An empty field is taken from the user's configuration.
type Options struct {
	APIKey string
	// BaseURL is the control plane: E2B's by default, or that of an `abx serve`.
	BaseURL string
	// Domain is that of the sandboxes' host names.
	Domain string
}

// New returns the provider. It is also a [provider.Pauser], [provider.Snapshotter],
// [provider.Forker] and [provider.NetworkUpdater].
func New(options Options) (provider.Provider, error) {
	configuration, err := config.Load(config.Sources{Override: func(key string) string {
		return map[string]string{contract.ConfigE2BAPIKey: options.APIKey, contract.ConfigE2BBaseURL: options.BaseURL, contract.ConfigE2BDomain: options.Domain}[key]
	}})
	if err != nil {
		return nil, err
	}
	return open(configuration.Get)
}

type cloud struct{ *e2bapi.Plane }

func open(settings provider.Settings) (provider.Provider, error) {
	key, domain := settings(contract.ConfigE2BAPIKey), settings(contract.ConfigE2BDomain)
	if key == "" {
		return nil, contract.ErrInvalidAPIKey.Errorf("the e2b provider has no API key").Suggest("Set ABX_E2B_API_KEY, or run `abx config set e2b.api_key`.")
	}
	c := cloud{&e2bapi.Plane{
		ProviderName: name, BaseURL: cmp.Or(settings(contract.ConfigE2BBaseURL), "https://api."+domain), Domain: domain,
		GatewayURL: settings("e2b.sandbox_url"), HTTP: e2bapi.NewHTTP(settings), Refused: contract.ErrInvalidAPIKey, CreatePath: "/v2/sandboxes",
		Dialect: func(string) provider.Dialect { return provider.DialectProtobuf },
		Authorize: func(_ context.Context, header http.Header) error {
			header.Set(e2bapi.KeyHeader, key)
			return nil
		},
	}}
	c.Page = func(ctx context.Context, query url.Values, token string) ([]e2bapi.Sandbox, string, error) {
		return page[e2bapi.Sandbox](ctx, c, c.CreatePath, query, token)
	}
	return c, nil
}

func page[T any](ctx context.Context, c cloud, path string, query url.Values, token string) (items []T, next string, err error) {
	if token != "" {
		query.Set("nextToken", token)
	}
	header, err := c.Do(ctx, e2bapi.Call{Method: http.MethodGet, Path: path, Query: query, Reply: &items, NotFound: contract.ErrProvider})
	return items, header.Get(e2bapi.NextTokenHeader), err
}

func (cloud) Name() string { return name }

func (cloud) Features() []provider.Feature {
	return []provider.Feature{provider.FeatureNoNetwork, provider.FeatureEgress, provider.FeaturePause, provider.FeatureSnapshot}
}

func (c cloud) Create(ctx context.Context, spec provider.Spec) (*provider.Handle, error) {
	if err := cmp.Or(spec.Check(c), checkNetwork(spec.Network)); err != nil {
		return nil, err
	}
	return c.Plane.Create(ctx, spec)
}

func (c cloud) SetNetwork(ctx context.Context, id string, network provider.Network) error {
	if err := checkNetwork(network); err != nil {
		return err
	}
	_, err := c.Do(ctx, e2bapi.Call{Method: http.MethodPut, Path: e2bapi.Path(id, "/network"), Body: e2bapi.Rules(network)})
	return err
}

// checkNetwork refuses an exception to an allow list: in E2B's rules that list always wins.
func checkNetwork(network provider.Network) error {
	narrows := slices.ContainsFunc(network.Deny, func(entry string) bool { return entry != e2bapi.AllTraffic })
	if narrows && len(network.Allow) > 0 && !network.Off {
		return contract.ErrFeatureNotSupported.Errorf("the e2b provider cannot deny part of what it allows").
			Suggest("Give only an allow list, which refuses all else, or only a deny list.")
	}
	return nil
}

func (c cloud) Fork(ctx context.Context, id string, count int) (handles []*provider.Handle, err error) {
	source, err := c.Connect(ctx, id)
	if err != nil {
		return nil, err
	}
	var outcomes []e2bapi.Forked
	body := e2bapi.Fork{Count: &count, Timeout: e2bapi.Seconds(max(time.Until(source.Info.Deadline), provider.DefaultLifetime))}
	header, err := c.Do(ctx, e2bapi.Call{Method: http.MethodPost, Path: e2bapi.Path(id, "/fork"), Body: body, Reply: &outcomes, Once: true, Slow: true})
	for _, outcome := range outcomes {
		if outcome.Sandbox == nil {
			err = contract.ErrSandboxCreation.Errorf("a fork failed: %s", cmp.Or(outcome.Error, &e2bapi.Error{}).Message)
		} else if handle, handleErr := c.Handle(*outcome.Sandbox, header); handleErr != nil {
			err = handleErr
		} else {
			handles = append(handles, handle)
		}
	}
	if err == nil {
		return handles, nil
	}
	for _, handle := range handles {
		err = errors.Join(err, c.Kill(context.WithoutCancel(ctx), handle.Info.ID))
	}
	return nil, err
}

func (c cloud) Snapshot(ctx context.Context, id string, metadata map[string]string) (provider.Snapshot, error) {
	if len(metadata) > 0 {
		if source, err := c.Connect(ctx, id); err != nil {
			return provider.Snapshot{}, err
		} else if !source.Hosted.Ours {
			return provider.Snapshot{}, contract.ErrFeatureNotSupported.Errorf("E2B's snapshots have no metadata")
		}
	}
	made := e2bapi.Snapshot{SandboxID: id, CreatedAt: time.Now()}
	_, err := c.Do(ctx, e2bapi.Call{Method: http.MethodPost, Path: e2bapi.Path(id, "/snapshots"), Body: e2bapi.Snapshot{Metadata: metadata}, Reply: &made, Once: true, Slow: true})
	return snapshotOf(made), err
}

func snapshotOf(s e2bapi.Snapshot) provider.Snapshot {
	// An id without a tag means this one.
	return provider.Snapshot{ID: strings.TrimSuffix(s.SnapshotID, ":default"), SandboxID: s.SandboxID, Metadata: s.Metadata, CreatedAt: s.CreatedAt}
}

func (c cloud) Snapshots(ctx context.Context) iter.Seq2[provider.Snapshot, error] {
	return e2bapi.Pages(func(token string) (snapshots []provider.Snapshot, next string, err error) {
		items, next, err := page[e2bapi.Snapshot](ctx, c, "/snapshots", url.Values{}, token)
		for _, item := range items {
			snapshots = append(snapshots, snapshotOf(item))
		}
		return snapshots, next, err
	})
}

func (c cloud) DeleteSnapshot(ctx context.Context, id string) error {
	_, err := c.Do(ctx, e2bapi.Call{Method: http.MethodDelete, Path: "/templates/" + url.PathEscape(id), NotFound: contract.ErrResourceNotFound})
	return err
}
