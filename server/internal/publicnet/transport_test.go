package publicnet_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
)

func TestTransportRefusesLoopbackUnderAnyName(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the server was reached") }))
	defer server.Close()
	client := http.Client{Transport: publicnet.Transport()}
	for _, host := range []string{"127.0.0.1", "localhost", "[::ffff:127.0.0.1]"} {
		response, err := client.Get(strings.Replace(server.URL, "127.0.0.1", host, 1))
		if err == nil {
			response.Body.Close()
		}
		if err == nil || !strings.Contains(err.Error(), "the address is loopback") {
			t.Errorf("%s: %v", host, err)
		}
	}
}
