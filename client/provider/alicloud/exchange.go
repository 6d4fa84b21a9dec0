package alicloud

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha1"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// keyUse is a key's hour of life, less a margin.
	keyUse          = 55 * time.Minute
	exchangeTimeout = 15 * time.Second
)

// exchange trades an access key pair for API keys.
type exchange struct {
	id, secret, url string
	http            *http.Client

	mu      sync.Mutex
	current string
	renewAt time.Time
}

func (e *exchange) key(ctx context.Context) (string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Now().Before(e.renewAt) {
		return e.current, nil
	}
	key, err := e.request(ctx)
	if err != nil {
		return "", contract.ErrTokenExchange.Errorf("the access key pair got no API key: %w", err)
	}
	e.current, e.renewAt = key, time.Now().Add(keyUse)
	return key, nil
}

func (e *exchange) request(ctx context.Context) (string, error) {
	nonce := make([]byte, 16)
	rand.Read(nonce)
	query := url.Values{
		"Action": {"CreateApiKey"}, "Version": {"2026-05-09"}, "Format": {"JSON"}, "AccessKeyId": {e.id},
		"SignatureMethod": {"HMAC-SHA1"}, "SignatureVersion": {"1.0"}, "Timestamp": {time.Now().UTC().Format(time.RFC3339)},
		"SignatureNonce": {fmt.Sprintf("%x-%x-%x-%x-%x", nonce[:4], nonce[4:6], nonce[6:8], nonce[8:10], nonce[10:])},
	}
	query.Set("Signature", sign(query, e.secret))
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, e.url+"/?"+encode(query), nil)
	var response *http.Response
	if err == nil {
		response, err = e.http.Do(request)
	}
	if err != nil {
		return "", cmp.Or(errors.Unwrap(err), err) // without the signed URL
	}
	defer response.Body.Close()
	// Field names match in any letter case. The message is left out, since it may quote the signature.
	var reply struct {
		APIKey, Code string
		Data         struct{ APIKey string }
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&reply)
	if key := cmp.Or(reply.APIKey, reply.Data.APIKey); key != "" && response.StatusCode == http.StatusOK {
		return key, nil
	}
	return "", errors.New(strings.TrimSpace(response.Status + " " + reply.Code))
}

func encode(query url.Values) string { return strings.ReplaceAll(query.Encode(), "+", "%20") }

func sign(query url.Values, secret string) string {
	mac := hmac.New(sha1.New, []byte(secret+"&"))
	mac.Write([]byte("GET&%2F&" + url.QueryEscape(encode(query))))
	return base64.StdEncoding.EncodeToString(mac.Sum(nil))
}
