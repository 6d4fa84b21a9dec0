package serve

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"net/url"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// A sandbox's server knows one token. A configured key is given that one, as it was by the first
// release. A stored key is given "KEY-ID.PROOF" instead, where the proof is made from the
// sandbox's token, and the gateway exchanges one for the other while the key is good.
// So nothing is stored, every copy can check a token, and revoking a key revokes its tokens.

const (
	accessTokenHeader  = "X-Access-Token"
	signatureParameter = "signature"
)

func proof(secret, purpose string) string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(purpose))
	return hex.EncodeToString(mac.Sum(nil))
}

func accessToken(sandboxToken, keyID string) string {
	if keyID == "" {
		return sandboxToken
	}
	return keyID + "." + proof(sandboxToken, "access "+keyID)
}

func trafficToken(sandboxToken, keyID string) string {
	if keyID == "" {
		return proof(sandboxToken, "traffic")
	}
	return keyID + "." + proof(sandboxToken, "traffic "+keyID)
}

func sameSecret(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// door checks the tokens of one request to a sandbox.
type door struct {
	keys    *keyring
	sandbox *provider.Handle
	request *http.Request
	// cut ends the request. It is called if a key that admitted it is revoked.
	cut   context.CancelFunc
	stops []func() bool
	// admitted says that the request has shown a good token.
	admitted bool
}

func (d *door) close() {
	for _, stop := range d.stops {
		stop()
	}
}

// redeem reports whether a token is one that mint makes for the sandbox. If so, it is an error
// that its key is no longer good.
func (d *door) redeem(token string, mint func(sandboxToken, keyID string) string) (ours bool, err error) {
	defer func() { d.admitted = d.admitted || ours && err == nil }()
	revoked := func() error {
		return contract.ErrUnauthorized.Errorf("the key that this token was given to has been revoked").Suggest("Connect to the sandbox with another key.")
	}
	if sameSecret(token, mint(d.sandbox.Token, "")) {
		if !d.keys.isConfigured(d.sandbox.Info.Metadata[ownerMetadata]) {
			return true, revoked()
		}
		return true, nil
	}
	keyID, _, _ := strings.Cut(token, ".")
	if !sameSecret(token, mint(d.sandbox.Token, keyID)) {
		return false, nil
	}
	life, err := d.keys.lifeOf(d.request.Context(), keyID)
	if life == nil {
		return true, cmp.Or(err, revoked())
	}
	d.stops = append(d.stops, context.AfterFunc(life, d.cut))
	return true, nil
}

func (d *door) demandTrafficToken() error {
	if ours, err := d.redeem(d.request.Header.Get(e2bapi.TrafficTokenHeader), trafficToken); ours {
		return err
	}
	return contract.ErrUnauthorized.Errorf("the %s header is missing or wrong", e2bapi.TrafficTokenHeader).Suggest("Send the sandbox's trafficAccessToken in it.")
}

// exchangeAccessTokens puts the sandbox's own token wherever the request has one that stands for
// it. Other tokens are left for the server to judge, since a template's policy may know them.
func (d *door) exchangeAccessTokens() (err error) {
	exchange := func(token string) bool {
		ours, refusal := d.redeem(strings.TrimSpace(token), accessToken)
		err = cmp.Or(err, refusal)
		return ours
	}
	header := d.request.Header
	for i, token := range header[accessTokenHeader] {
		if exchange(token) {
			header[accessTokenHeader][i] = d.sandbox.Token
		}
	}
	for i, value := range header["Authorization"] {
		if scheme, token, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Bearer") && exchange(token) {
			header["Authorization"][i] = "Bearer " + d.sandbox.Token
		}
	}
	query := d.request.URL.Query()
	// A web page cannot set a WebSocket's headers.
	for i, token := range query["token"] {
		if exchange(token) {
			query["token"][i] = d.sandbox.Token
			d.request.URL.RawQuery = query.Encode()
		}
	}
	if query.Has(signatureParameter) {
		keyIDs, failure := d.keys.idsOf(d.request.Context(), d.sandbox.Info.Metadata[ownerMetadata])
		signed := signedURLOf(d.request)
		token := signed.signer(d.sandbox.Token, keyIDs)
		if token == "" {
			return cmp.Or(err, failure)
		}
		exchange(token)
		query.Set(signatureParameter, signed.signatureBy(d.sandbox.Token))
		d.request.URL.RawQuery = query.Encode()
	}
	return err
}

// signedURL is a request for a file that carries E2B's signature in place of a token.
type signedURL struct {
	query     url.Values
	operation string
}

func signedURLOf(r *http.Request) signedURL {
	if r.Method == http.MethodPost {
		return signedURL{r.URL.Query(), "write"}
	}
	return signedURL{r.URL.Query(), "read"}
}

func (u signedURL) signatureBy(token string) string {
	parts := []string{u.query.Get("path"), u.operation, u.query.Get("username"), token}
	if expiration := u.query.Get("signature_expiration"); expiration != "" {
		parts = append(parts, expiration)
	}
	digest := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(digest[:])
}

// signer returns the access token, of one of these keys, that has signed the URL, or "".
func (u signedURL) signer(sandboxToken string, keyIDs []string) string {
	signature := strings.ReplaceAll(u.query.Get(signatureParameter), " ", "+") // an unescaped + has become a space
	for _, keyID := range keyIDs {
		if token := accessToken(sandboxToken, keyID); sameSecret(signature, u.signatureBy(token)) {
			return token
		}
	}
	return ""
}
