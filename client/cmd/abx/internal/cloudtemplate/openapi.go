package cloudtemplate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	algorithm     = "ACS3-HMAC-SHA256"
	maxReplyBytes = 16 << 20
)

// openAPI makes signed calls of one of Alibaba Cloud's APIs.
type openAPI struct {
	base, version, keyID, secret, token string
	http                                *http.Client
}

func newOpenAPI(settings provider.Settings, base, version string) (openAPI, error) {
	api := openAPI{
		base: base, version: version, http: e2bapi.NewHTTP(settings),
		keyID: settings(contract.ConfigAccessKeyID), secret: settings(contract.ConfigAccessKeySecret), token: settings(contract.ConfigSecurityToken),
	}
	if api.keyID == "" || api.secret == "" {
		return api, contract.ErrAuthentication.Errorf("Alibaba Cloud needs an access key for this, with its id and its secret").Suggest("Run `abx config init --build`.")
	}
	return api, nil
}

// escape encodes as the signature demands, with no + for a space.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// call makes one request. body and reply are JSON, and may be nil.
func (api openAPI) call(ctx context.Context, action, method, path string, query url.Values, body, reply any) (err error) {
	var payload []byte
	if body != nil {
		if payload, err = json.Marshal(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, api.base+path, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	request.URL.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	api.sign(request, action, payload, time.Now(), rand.Text())
	return api.send(request, action, reply)
}

func (api openAPI) send(request *http.Request, action string, reply any) error {
	ctx := request.Context()
	response, err := api.http.Do(request)
	var data []byte
	if err == nil {
		defer response.Body.Close()
		data, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	}
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return contract.ErrConnection.Errorf("%s: Alibaba Cloud cannot be reached: %v", action, cmp.Or(errors.Unwrap(err), err))
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return api.failure(action, response, data)
	}
	if reply != nil {
		if err := json.Unmarshal(data, reply); err != nil {
			return contract.ErrProtocol.Errorf("the reply to %s: %w", action, err)
		}
	}
	return nil
}

// sign adds the headers of the vendor's signature, version 3. The query is in its canonical form already.
func (api openAPI) sign(request *http.Request, action string, payload []byte, now time.Time, nonce string) {
	digest := fmt.Sprintf("%x", sha256.Sum256(payload))
	headers := map[string]string{
		"host": request.URL.Host, "x-acs-action": action, "x-acs-version": api.version, "x-acs-content-sha256": digest,
		"x-acs-date": now.UTC().Format(time.RFC3339), "x-acs-signature-nonce": nonce,
	}
	if payload != nil {
		headers["content-type"] = "application/json; charset=utf-8"
	}
	if api.token != "" {
		headers["x-acs-security-token"] = api.token
	}
	names := slices.Sorted(maps.Keys(headers))
	lines := []string{request.Method, request.URL.EscapedPath(), request.URL.RawQuery}
	for _, name := range names {
		request.Header.Set(name, headers[name])
		lines = append(lines, name+":"+headers[name])
	}
	signed := strings.Join(names, ";")
	mac := hmac.New(sha256.New, []byte(api.secret))
	fmt.Fprintf(mac, "%s\n%x", algorithm, sha256.Sum256([]byte(strings.Join(append(lines, "", signed, digest), "\n"))))
	request.Header.Set("Accept", "application/json")
	request.Header.Set("Authorization", fmt.Sprintf("%s Credential=%s,SignedHeaders=%s,Signature=%x", algorithm, api.keyID, signed, mac.Sum(nil)))
}

func (api openAPI) failure(action string, response *http.Response, data []byte) error {
	var body struct{ Code, Message, RequestID string }
	_ = json.Unmarshal(data, &body) // a proxy's page leaves it empty
	said := cmp.Or(strings.TrimSpace(body.Code+" "+body.Message), response.Status)
	if api.token != "" { // the error for a wrong signature quotes the headers
		said = strings.ReplaceAll(said, api.token, "********")
	}
	kind, remedy := contract.ErrTemplateBuild, ""
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized, status == http.StatusForbidden,
		strings.HasPrefix(body.Code, "InvalidAccessKey"), strings.HasPrefix(body.Code, "InvalidSecurityToken"), body.Code == "SignatureDoesNotMatch":
		kind, remedy = contract.ErrAuthentication, "Check the access key, and that it may call "+action+"."
	case status == http.StatusConflict, body.Code == "TemplateAlreadyExists":
		kind = contract.ErrConflict
	case status == http.StatusNotFound:
		kind, remedy = contract.ErrResourceNotFound, "Check the region and the team."
	case status == http.StatusTooManyRequests:
		kind = contract.ErrRateLimited
	case status >= http.StatusInternalServerError:
		kind, remedy = contract.ErrConnection, "Try again."
	}
	err := kind.Errorf("%s: %.1000s (request %s)", action, said, cmp.Or(body.RequestID, "unknown"))
	return err.Suggest(cmp.Or(remedy, err.Suggestion))
}
