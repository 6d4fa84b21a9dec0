package cloudtemplate

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

type neverReady struct{ e2b }

func (neverReady) Submit(context.Context, Request) (func(context.Context) (Template, error), error) {
	return func(context.Context) (Template, error) { return Template{State: "building"}, nil }, nil
}

func TestTheWaitEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		reports := 0
		_, err := Register(ctx, neverReady{}, Request{}, func(Template) { reports++ })
		if !errors.Is(err, contract.ErrTemplateBuildTimeout) || reports != 1 {
			t.Errorf("got %v after %d reports", err, reports)
		}
	})
}
