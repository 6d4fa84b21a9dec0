package rest_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/face/rest"
	"github.com/agent-sandbox-go/abx/server/internal/route"
)

func TestPlainRoutesAreAdmittedAndHaveTheirOwnErrors(t *testing.T) {
	rules, err := policy.Compile(nil, policy.Options{Token: "t"})
	if err != nil {
		t.Fatal(err)
	}
	endpoint, _ := contract.LookupEndpoint(contract.EndpointRunCommand)
	face := rest.New(admission.New(admission.Config{Policy: rules, BaseDir: "/"}), []route.Route{{
		Endpoint: endpoint,
		Plain: func(w http.ResponseWriter, r *http.Request) error {
			body, err := io.ReadAll(r.Body)
			if err == nil {
				fmt.Fprintf(w, "%s sent %s to %s with %s", admission.From(r.Context()).Identity.ID, body, r.PathValue("name"), r.URL.Query()["k"])
			}
			return err
		},
		WriteError: func(w http.ResponseWriter, err error) { fmt.Fprint(w, "own ", contract.AsError(err).Status) },
	}})
	for _, c := range []struct{ token, body, want string }{
		{"t", "text", "server sent text to a b with [1 2]"}, {"", "", "own 401"}, {"t", strings.Repeat("x", 10<<20+1), "own 413"},
	} {
		request, reply := httptest.NewRequest(http.MethodPost, "/commands/a%20b?k=1&k=2", strings.NewReader(c.body)), httptest.NewRecorder()
		request.Header.Set("X-Access-Token", c.token)
		if face.ServeHTTP(reply, request); reply.Body.String() != c.want {
			t.Errorf("got %q, want %q", reply.Body, c.want)
		}
	}
}
