package envd

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
)

// signatureError is the refusal of a signed URL.
type signatureError string

func (e signatureError) Error() string { return string(e) }

func refuseSignature(why signatureError) error { return contract.ErrUnauthorized.Errorf("%w", why) }

// enterFiles admits a request to /files, which carries a token or a signature.
func (f *Face) enterFiles(r *http.Request, query url.Values, id contract.EndpointID) (*caller, *admission.Call, error) {
	c := &caller{face: f, request: r, user: query.Get("username")}
	var err error
	if query.Has("signature") && r.Header.Get("X-Access-Token") == "" && f.Gate.Policy().HasTokens() {
		if c.identity, err = f.signer(r, query); err != nil {
			f.Gate.Refuse(id, r.Method, err)
		}
	} else {
		c.identity, err = f.authenticate(r, id)
	}
	if err != nil {
		return nil, nil, err
	}
	call, err := c.admit(id, nil)
	return c, call, err
}

// signer returns the identity whose token signed the URL.
func (f *Face) signer(r *http.Request, query url.Values) (policy.Identity, error) {
	// A signature covers one file's content and no parameter of ours. Without a path,
	// it lets the parts of a form name the files.
	if query.Has(archiveParameter) || query.Has(modeParameter) {
		return policy.Identity{}, refuseSignature("a signature does not cover archive or mode")
	}
	operation := "read"
	if r.Method == http.MethodPost {
		operation = "write"
	}
	expiration := query.Get("signature_expiration")
	// An unescaped + has become a space.
	signature := []byte(strings.ReplaceAll(query.Get("signature"), " ", "+"))
	identity, ok := f.Gate.Policy().Signer(func(token string) bool {
		signed := query.Get("path") + ":" + operation + ":" + query.Get("username") + ":" + token
		if expiration != "" {
			signed += ":" + expiration
		}
		digest := sha256.Sum256([]byte(signed))
		return subtle.ConstantTimeCompare(signature, []byte("v1_"+base64.RawStdEncoding.EncodeToString(digest[:]))) == 1
	})
	if !ok {
		return identity, refuseSignature("invalid signature")
	}
	if until, err := strconv.ParseInt(expiration, 10, 64); expiration != "" && (err != nil || until < time.Now().Unix()) {
		return identity, refuseSignature("signature is already expired")
	}
	return identity, nil
}
