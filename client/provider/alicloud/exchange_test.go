package alicloud

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
)

// The expected value is from an independent computation with Python's hmac and urllib.
func TestSignature(t *testing.T) {
	if got := sign(url.Values{"B": {"a b*~"}, "A": {"2026-01-31T08:00:00Z"}}, "secret"); got != "nSBEgujjdWMoJdWbcQk9QTzNueU=" {
		t.Errorf("got %s", got)
	}
}

func TestExchange(t *testing.T) {
	calls := 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		signature := query.Get("Signature")
		query.Del("Signature")
		if calls++; signature != sign(query, "right") || query.Get("Action") != "CreateApiKey" || len(query) != 8 {
			http.Error(w, `{"Code": "SignatureDoesNotMatch", "Message": "`+signature+`"}`, http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, `{"data": {"apiKey": "made"}}`)
	}))
	defer server.Close()
	pair := &exchange{id: "id", secret: "right", url: server.URL, http: server.Client()}
	for range 2 {
		if key, err := pair.key(t.Context()); key != "made" || err != nil || calls != 1 {
			t.Errorf("got %q, %v after %d calls", key, err, calls)
		}
	}
	pair = &exchange{id: "id", secret: "wrong", url: server.URL, http: server.Client()}
	if _, err := pair.key(t.Context()); !errors.Is(err, contract.ErrTokenExchange) || !strings.HasSuffix(contract.AsError(err).Message, "SignatureDoesNotMatch") {
		t.Errorf("got %v", err)
	}
}
