package e2b_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/e2b"
	"github.com/agent-sandbox-go/abx/contract"
)

func TestExceptionToAnAllowListIsRefusedAndNotDropped(t *testing.T) {
	cloud := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("sent %s %s", r.Method, r.URL) }))
	defer cloud.Close()
	p, err := e2b.New(e2b.Options{APIKey: "key", BaseURL: cloud.URL})
	if err != nil {
		t.Fatal(err)
	}
	network := provider.Network{Allow: []string{"*.example.com"}, Deny: []string{"admin.example.com"}}
	_, createErr := p.Create(t.Context(), provider.Spec{Network: network})
	for _, err := range []error{createErr, p.(provider.NetworkUpdater).SetNetwork(t.Context(), "id", network)} {
		if !errors.Is(err, contract.ErrFeatureNotSupported) {
			t.Errorf("got %v", err)
		}
	}
}
