package plugin

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/manifest"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// service is a plugin that is only a manifest: E2B's protocol, at another address.
type service struct {
	declared
	*e2bapi.Plane
}

func openREST(m *manifest.Manifest, g given, settings provider.Settings) (provider.Provider, error) {
	address := func(shared, field, fixed string) string {
		derived := m.Endpoint.Derive[shared]
		for name, text := range g.texts {
			derived = strings.ReplaceAll(derived, "{"+name+"}", text)
		}
		if strings.Contains(derived, "{") {
			derived = ""
		}
		return strings.TrimSuffix(cmp.Or(g.texts[field], g.texts[shared], derived, fixed), "/")
	}
	plane := &e2bapi.Plane{
		ProviderName: m.Provider.ID, HTTP: e2bapi.NewHTTP(settings), Credentials: http.Header{}, Versioned: true,
		BaseURL: address(contract.ConfigSandboxBaseURL, "base_url", m.Endpoint.BaseURL), Domain: address(contract.ConfigSandboxDomain, "domain", m.Endpoint.Domain),
		Dialect: func(string) provider.Dialect { return provider.DialectProtobuf },
	}
	if !isWebAddress(plane.BaseURL) {
		return nil, contract.ErrConfig.Errorf("the plugin %s has no base URL that begins with http:// or https://", m.Provider.ID).
			Suggest("Run `abx config set " + m.Provider.ID + "." + contract.ConfigSandboxBaseURL + " URL`.")
	}
	if key := cmp.Or(g.texts["api_key"], g.texts[contract.ConfigSandboxAPIKey]); key != "" && m.Endpoint.Auth.Scheme == "bearer" {
		plane.Credentials.Set("Authorization", "Bearer "+key)
	} else if key != "" {
		plane.Credentials.Set(cmp.Or(m.Endpoint.Auth.Header, e2bapi.KeyHeader), key)
	}
	plane.Page = plane.E2BPage
	return service{declared{m}, plane}, nil
}

func (s service) Create(ctx context.Context, spec provider.Spec) (*provider.Handle, error) {
	if err := spec.Check(s); err != nil {
		return nil, err
	}
	return s.Plane.Create(ctx, spec)
}

func (s service) SetLifetime(ctx context.Context, id string, lifetime time.Duration) error {
	if err := s.need(manifest.Timeout); err != nil {
		return err
	}
	return s.Plane.SetLifetime(ctx, id, lifetime)
}

func (s service) Pause(ctx context.Context, id string) error {
	if err := s.need(manifest.Pause); err != nil {
		return err
	}
	return s.Plane.Pause(ctx, id)
}

func (s service) Resume(ctx context.Context, id string) error {
	if err := s.need(manifest.Pause); err != nil {
		return err
	}
	return s.Plane.Resume(ctx, id)
}
