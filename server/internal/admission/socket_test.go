package admission_test

import (
	"testing"

	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
)

func TestSocketRules(t *testing.T) {
	for _, c := range []struct {
		params, url string
		allowed     bool
	}{
		{``, "wss://a.test", true},
		{``, "ws://127.0.0.1:9000/", false},
		{``, "wss://10.0.0.1", false},
		{`allow_loopback: true`, "ws://localhost:5173/hmr", true},
		{`url_deny: ["https://a.test/*"]`, "wss://a.test", false},
		{`url_deny: ["wss://a.test/*"]`, "wss://a.test", false},
		{`url_deny: ["https://a.test/admin*"]`, "wss://a.test", false},
		{`url_deny: ["*a.test*"]`, "wss://a.test", false},
		{`url_deny: ["https://*.a.test/*"]`, "wss://b.test", true},
		{`url_deny: ["http://a.test/admin*"]`, "ws://a.test/admin/live", false},
		{`url_deny: ["http://a.test/admin*"]`, "ws://a.test/chat", true},
		{`url_allow: ["https://a.test/*"]`, "wss://a.test", true},
		{`url_allow: ["https://a.test/*"]`, "wss://a.test:8443", false},
		{`url_allow: ["https://a.test/*"]`, "ws://a.test/", false},
		{`url_allow: ["https://a.test/docs/*"]`, "wss://a.test", false},
		{`url_allow: ["https://a.test/"]`, "wss://a.test", false},
	} {
		document, err := policy.Parse([]byte("endpoints: {browser_navigate: {params: {" + c.params + "}}}"))
		if err != nil {
			t.Fatal(err)
		}
		compiled, err := policy.Compile(document, policy.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if err := admission.New(admission.Config{Policy: compiled, BaseDir: "/"}).CheckSocket(t.Context(), c.url); (err == nil) != c.allowed {
			t.Errorf("{%s} and %s: %v", c.params, c.url, err)
		}
	}
}
