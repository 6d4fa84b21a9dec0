package client_test

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract/conformance"
)

func TestServerRouteLeadsTheConformanceSuiteToASandbox(t *testing.T) {
	route, token := create(t, client.Spec{}).ServerRoute()
	target := conformance.Target{URL: route.URL, Header: route.Header, Dial: route.Dial, Only: regexp.MustCompile("^shell")}
	if _, err := conformance.Check(t.Context(), target); !errors.Is(err, conformance.ErrUnauthorized) {
		t.Errorf("without the token: %v", err)
	}
	target.Token = token
	if report, err := conformance.Check(t.Context(), target); err != nil || report.Passed == 0 || report.Failed > 0 {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestAProviderThatIsNotImportedNamesItsPackage(t *testing.T) {
	_, err := provider.Open("kubernetes", nil)
	if !errors.Is(err, client.ErrProviderNotFound) || !strings.Contains(err.Error(), `import _ "github.com/agent-sandbox-go/abx/client/provider/kubernetes"`) {
		t.Errorf("got %v", err)
	}
}
