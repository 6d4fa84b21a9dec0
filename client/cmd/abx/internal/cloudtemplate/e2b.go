package cloudtemplate

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// e2b is E2B's cloud, or an `abx serve`.
type e2b struct{ *e2bapi.Plane }

func openE2B(settings provider.Settings) (Cloud, error) {
	key := settings(contract.ConfigE2BAPIKey)
	if key == "" {
		return nil, contract.ErrInvalidAPIKey.Errorf("the e2b provider has no API key").Suggest("Run `abx config init --provider e2b`.")
	}
	return e2b{&e2bapi.Plane{
		ProviderName: E2B, BaseURL: cmp.Or(settings(contract.ConfigE2BBaseURL), "https://api."+settings(contract.ConfigE2BDomain)),
		HTTP: e2bapi.NewHTTP(settings), Credentials: http.Header{e2bapi.KeyHeader: {key}},
	}}, nil
}

func (e2b) Check(r Request) error {
	if r.AlibabaOptions != (AlibabaOptions{}) {
		return contract.ErrFeatureNotSupported.Errorf("a flag is given that only %s has, such as --generation or --disk-size", Alibaba).Suggest("Leave it out.")
	}
	return nil
}

func (c e2b) call(ctx context.Context, method, path string, body, reply any) error {
	_, err := c.Do(ctx, e2bapi.Call{Method: method, Path: path, Body: body, Reply: reply, NotFound: contract.ErrTemplateNotFound, Once: method == http.MethodPost})
	return err
}

func (c e2b) Submit(ctx context.Context, r Request) (func(context.Context) (Template, error), error) {
	wanted := struct {
		Name     string `json:"name"`
		CPUCount int    `json:"cpuCount,omitempty"`
		MemoryMB int    `json:"memoryMB,omitempty"`
	}{strings.ToLower(r.Name), r.CPUs, r.MemoryMiB}
	var made struct{ TemplateID, BuildID string }
	if err := c.call(ctx, http.MethodPost, "/v3/templates", wanted, &made); err != nil {
		return nil, err
	}
	recipe := struct {
		FromImage string            `json:"fromImage"`
		Registry  map[string]string `json:"fromImageRegistry,omitempty"`
		StartCmd  string            `json:"startCmd,omitempty"`
		ReadyCmd  string            `json:"readyCmd,omitempty"`
	}{FromImage: r.Image, StartCmd: r.StartCmd, ReadyCmd: r.ReadyCmd}
	if r.Login != nil {
		recipe.Registry = map[string]string{"type": "registry", "username": r.Login.User, "password": r.Login.Password}
	}
	build := "/templates/" + url.PathEscape(made.TemplateID) + "/builds/" + url.PathEscape(made.BuildID)
	if err := c.call(ctx, http.MethodPost, "/v2"+build, recipe, nil); err != nil {
		return nil, err
	}
	return func(ctx context.Context) (Template, error) {
		var state struct {
			Status string
			Reason struct{ Message string }
		}
		err := c.call(ctx, http.MethodGet, build+"/status", nil, &state)
		return Template{made.TemplateID, wanted.Name, state.Status, state.Reason.Message}, err
	}, nil
}

func (c e2b) List(ctx context.Context) ([]Template, error) {
	var listed []struct {
		TemplateID, BuildStatus string
		Aliases                 []string
	}
	err := c.call(ctx, http.MethodGet, "/templates", nil, &listed)
	all := []Template{}
	for _, t := range listed {
		all = append(all, Template{ID: t.TemplateID, Name: cmp.Or(t.Aliases...), State: t.BuildStatus})
	}
	return all, err
}

func (c e2b) Delete(ctx context.Context, id string) error {
	return c.call(ctx, http.MethodDelete, "/templates/"+url.PathEscape(id), nil, nil)
}
