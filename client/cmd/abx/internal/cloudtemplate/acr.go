package cloudtemplate

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// Other names under aliyuncs.com, such as those of buckets, are anyone's.
var (
	personalRegistry   = regexp.MustCompile(`^(?:registry(?:-intl)?(?:-vpc|-internal)?\.([a-z0-9-]+)|crpi-[a-z0-9-]+\.([a-z0-9-]+)\.personal\.cr)\.aliyuncs\.com$`)
	enterpriseRegistry = regexp.MustCompile(`^[a-z0-9-]+\.([a-z0-9-]+)\.cr\.aliyuncs\.com$`)
)

// RegistryRegion returns the region of one of Alibaba Cloud's registries, or "" for another host.
func RegistryRegion(host string) (region string, isEnterprise bool) {
	if match := personalRegistry.FindStringSubmatch(host); match != nil {
		return match[1] + match[2], false
	} else if match := enterpriseRegistry.FindStringSubmatch(host); match != nil {
		return match[1], true
	}
	return "", false
}

// RegistryLogin trades the access key for a temporary login to Alibaba Cloud's registry.
// instance is the id of an Enterprise Edition, or empty for the Personal Edition.
func RegistryLogin(ctx context.Context, settings provider.Settings, region, instance string) (*Login, error) {
	const action = "GetAuthorizationToken"
	api, err := newOpenAPI(settings, cmp.Or(settings(contract.ConfigRegistryAPIURL), "https://cr."+region+".aliyuncs.com"), "2018-12-01")
	if err != nil {
		return nil, err
	}
	type token struct{ TempUsername, AuthorizationToken string }
	var reply struct {
		token       // of the Enterprise Edition
		Data  token // of the Personal Edition
		Code  string
	}
	if instance != "" {
		err = api.call(ctx, action, http.MethodPost, "/", url.Values{"InstanceId": {instance}}, nil, &reply)
	} else {
		var request *http.Request
		if request, err = http.NewRequestWithContext(ctx, http.MethodGet, api.base+"/tokens", nil); err != nil {
			return nil, err
		}
		api.signPersonal(request, time.Now(), rand.Text())
		err = api.send(request, action, &reply)
	}
	switch got := cmp.Or(reply.token, reply.Data); {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, contract.ErrRegistryLogin.Errorf("%s", contract.AsError(err).Message)
	case got.TempUsername == "" || got.AuthorizationToken == "":
		return nil, contract.ErrRegistryLogin.Errorf("%s gave no login: %.200s", action, cmp.Or(reply.Code, "its reply is empty"))
	default:
		return &Login{got.TempUsername, got.AuthorizationToken}, nil
	}
}

// signPersonal adds the vendor's older signature, which is the one that the Personal Edition is known to take.
func (api openAPI) signPersonal(request *http.Request, now time.Time, nonce string) {
	headers := map[string]string{
		"x-acs-signature-method": "HMAC-SHA1", "x-acs-signature-nonce": nonce, "x-acs-signature-version": "1.0", "x-acs-version": "2016-06-07",
	}
	if api.token != "" {
		headers["x-acs-security-token"] = api.token
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("Date", now.UTC().Format(http.TimeFormat))
	mac := hmac.New(sha1.New, []byte(api.secret))
	fmt.Fprintf(mac, "%s\napplication/json\n\n\n%s\n", request.Method, request.Header.Get("Date"))
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		request.Header.Set(name, headers[name])
		fmt.Fprintf(mac, "%s:%s\n", name, headers[name])
	}
	fmt.Fprint(mac, request.URL.Path)
	request.Header.Set("Authorization", "acs "+api.keyID+":"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
}
