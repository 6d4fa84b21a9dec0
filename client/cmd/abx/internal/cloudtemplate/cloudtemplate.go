// Package cloudtemplate registers an image as a template of a cloud, and waits until the cloud has built it.
// It also manages Alibaba Cloud's volumes, which have the same API.
package cloudtemplate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// The providers that have templates of their own.
const (
	Alibaba = "alicloud-express"
	E2B     = "e2b"
)

const firstPoll, slowestPoll = 100 * time.Millisecond, 5 * time.Second

// Request describes a template. A zero number leaves the choice to the cloud.
type Request struct {
	Name, Image        string
	CPUs, MemoryMiB    int
	StartCmd, ReadyCmd string
	// Login lets the cloud pull a private image. It may be nil.
	Login *Login
	AlibabaOptions
}

// Login is an account of a registry.
type Login struct{ User, Password string }

// Template is a cloud's template.
type Template struct {
	ID   string `json:"template_id"`
	Name string `json:"name"`
	// State ends as "ready" or "error". Reason explains the second.
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
}

// Cloud keeps templates.
type Cloud interface {
	// Check refuses, without a call, what the cloud cannot do.
	Check(Request) error
	// Submit starts a build. A template that has the name is updated. poll returns the build's state.
	Submit(context.Context, Request) (poll func(context.Context) (Template, error), err error)
	List(context.Context) ([]Template, error)
	Delete(ctx context.Context, id string) error
}

// Open returns the configured provider's cloud. Without credentials the error is a contract.ErrAuthentication.
func Open(settings provider.Settings) (Cloud, error) {
	switch name := settings(contract.ConfigProvider); name {
	case Alibaba:
		return openAlibaba(settings)
	case E2B:
		return openE2B(settings)
	default:
		return nil, contract.ErrFeatureNotSupported.Errorf("abx registers no templates with the %s provider", name).
			Suggest("Add --provider " + Alibaba + " or --provider " + E2B + ". Elsewhere, `abx create --image` runs an image as it is.")
	}
}

// Register submits a template and waits for its build, for as long as ctx allows. It reports each new state.
func Register(ctx context.Context, cloud Cloud, request Request, report func(Template)) (Template, error) {
	if err := cloud.Check(request); err != nil {
		return Template{}, err
	}
	poll, err := cloud.Submit(ctx, request)
	if err != nil {
		return Template{}, err
	}
	var last Template
	for pause := firstPoll; ; pause = min(2*pause, slowestPoll) {
		switch now, err := poll(ctx); {
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return last, contract.ErrTemplateBuildTimeout.Errorf("the cloud has not built %s in time, and may still do so; its state was %q", request.Name, last.State)
		case ctx.Err() != nil:
			return last, ctx.Err()
		case errors.Is(err, contract.ErrConnection), errors.Is(err, contract.ErrRateLimited): // the build goes on meanwhile
		case err != nil:
			return last, err
		case now.State == "ready":
			return now, nil
		case now.State == "error":
			return now, contract.ErrTemplateBuild.Errorf("the cloud could not build %s (%s): %s", request.Name, now.ID, cmp.Or(now.Reason, "it gives no reason"))
		case now != last:
			last = now
			report(now)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// Find returns the template that has an id or a name.
func Find(ctx context.Context, cloud Cloud, reference string) (Template, error) {
	all, err := cloud.List(ctx)
	if err != nil {
		return Template{}, err
	}
	for _, t := range all {
		if reference != "" && (t.ID == reference || t.Name == reference) {
			return t, nil
		}
	}
	return Template{}, contract.ErrTemplateNotFound.Errorf("the cloud has no template %q", reference).Suggest("See `abx template list --official-api`.")
}
