package policy_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract/policy"
)

func TestLegacyScopesBindTheServersToken(t *testing.T) {
	const beside = `, tokens: [{id: ci, scopes: ["*"], token_env: CI}]`
	options := policy.Options{Token: "old", Getenv: func(string) string { return "new" }}
	for auth, want := range map[string][]string{
		"legacy_scopes: [files:read]": {"files:read"}, "legacy_scopes: [files:read]" + beside: {"files:read"}, "legacy_scopes: []": {},
	} {
		identity, err := compile(t, "auth: {"+auth+"}", options).Authenticate("old")
		if err != nil || identity.ID != "legacy" || !slices.Equal(identity.Scopes, want) {
			t.Errorf("%s: %+v, %v", auth, identity, err)
		}
	}
	if anyone, _ := compile(t, "auth: {legacy_scopes: [files:read]}", policy.Options{}).Authenticate(); anyone.Has("process:run") {
		t.Errorf("without the token, anyone has %q", anyone.Scopes)
	}
	for _, auth := range []string{"legacy_scopes: [Files]", "legacy_scopes: []" + strings.Replace(beside, "ci", "legacy", 1)} {
		if _, err := policy.Parse([]byte("auth: {" + auth + "}")); err == nil {
			t.Errorf("%s was accepted", auth)
		}
	}
}
