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
// [provider.Forker], [provider.NetworkUpdater] and [provider.VolumeKeeper].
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
		GatewayURL: settings("e2b.sandbox_url"), HTTP: e2bapi.NewHTTP(settings),
		Credentials: http.Header{e2bapi.KeyHeader: {key}}, Versioned: true,
		Dialect: func(string) provider.Dialect { return provider.DialectProtobuf },
	}}
	c.Page = c.E2BPage
	return c, nil
}

func (cloud) Name() string { return name }

func (cloud) Features() []provider.Feature {
	return []provider.Feature{
		provider.FeatureNoNetwork, provider.FeatureEgress, provider.FeaturePause, provider.FeatureSnapshot,
		provider.FeatureLifecycle, provider.FeatureRequestRules, provider.FeatureVolumes,
	}
}

func (c cloud) Create(ctx context.Context, spec provider.Spec) (*provider.Handle, error) {
	if err := spec.Check(c); err != nil {
		return nil, err
	}
	if err := c.checkNetwork(ctx, spec.Network); err != nil {
		return nil, err
	}
	return c.Plane.Create(ctx, spec)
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
		var items []e2bapi.Snapshot
		header, err := c.Do(ctx, e2bapi.PageCall("/snapshots", url.Values{}, token, &items))
		for _, item := range items {
			snapshots = append(snapshots, snapshotOf(item))
		}
		return snapshots, header.Get(e2bapi.NextTokenHeader), err
	})
}

func (c cloud) DeleteSnapshot(ctx context.Context, id string) error {
	_, err := c.Do(ctx, e2bapi.Call{Method: http.MethodDelete, Path: "/templates/" + url.PathEscape(id), NotFound: contract.ErrResourceNotFound})
	return err
}
