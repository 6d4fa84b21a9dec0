package cloudtemplate

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

// The vendor's own library, @alicloud/openapi-core, gave these signatures for the same requests.
func TestSignatureIsTheVendors(t *testing.T) {
	for _, c := range []struct {
		method, query, token string
		payload              []byte
		want                 string
	}{
		{
			http.MethodGet, "nextToken=" + escape("a b+/=*~é") + "&teamID=t", "", nil,
			"ACS3-HMAC-SHA256 Credential=id,SignedHeaders=host;x-acs-action;x-acs-content-sha256;x-acs-date;x-acs-signature-nonce;x-acs-version,Signature=4cbf7235cf4dd8d6cfe712a991caf468af01ece6773d02c5c321c6572a76d7f7",
		},
		{
			http.MethodPut, "teamID=t", "sts", []byte(`{"a":1}`),
			"ACS3-HMAC-SHA256 Credential=id,SignedHeaders=content-type;host;x-acs-action;x-acs-content-sha256;x-acs-date;x-acs-security-token;x-acs-signature-nonce;x-acs-version,Signature=691c7e6aa9792c09c752f75c737d42fe92d89b71a502983752e194b1f993263f",
		},
	} {
		request := httptest.NewRequest(c.method, "https://api.example.test/pop/2026-05-09/templates?"+c.query, nil)
		openAPI{version: "2026-05-09", keyID: "id", secret: "secret", token: c.token}.sign(request, "Act", c.payload, time.Unix(0, 0), "n")
		if got := request.Header.Get("Authorization"); got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}

// This signature is from the same library.
func TestOlderSignatureIsTheVendors(t *testing.T) {
	request := httptest.NewRequest(http.MethodGet, "https://api.example.test/tokens", nil)
	openAPI{keyID: "id", secret: "secret", token: "sts"}.signPersonal(request, time.Unix(0, 0), "n")
	if got := request.Header.Get("Authorization"); got != "acs id:P6mQXYuaXUq313iQSR//aBKidQU=" {
		t.Errorf("got %s", got)
	}
}

func TestRegistryRegion(t *testing.T) {
	for host, want := range map[string]string{
		"registry.cn-hangzhou.aliyuncs.com": "cn-hangzhou", "registry-vpc.cn-beijing.aliyuncs.com": "cn-beijing",
		"crpi-a1.cn-beijing.personal.cr.aliyuncs.com": "cn-beijing", "team-registry.cn-shanghai.cr.aliyuncs.com": "cn-shanghai",
		"bucket.oss-cn-hangzhou.aliyuncs.com": "", "registry-x.oss-cn-hangzhou.aliyuncs.com": "", "registry.cn-hangzhou.aliyuncs.com.example.test": "",
	} {
		if got, _ := RegistryRegion(host); got != want {
			t.Errorf("%s: got %q", host, got)
		}
	}
}
