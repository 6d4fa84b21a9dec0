// Package webhook posts events to the URLs that callers of `abx serve` name, signed as E2B signs them.
package webhook

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/google/uuid"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	timeout       = 10 * time.Second
	maxReplyBytes = 64 << 10
)

// errPrivate is told to the webhook's owner.
var errPrivate = errors.New("the address is not a public one, and the service was started without --allow-private-webhooks")

// notPublic are the ranges that netip counts as global, though they are not, or may lead to ones that are not.
var notPublic = []string{"0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "::/96", "64:ff9b::/32", "2001::/32", "2002::/16", "fec0::/10"}

func isPublic(address netip.Addr) bool {
	address = address.Unmap().WithZone("")
	return address.IsGlobalUnicast() && !address.IsPrivate() &&
		!slices.ContainsFunc(notPublic, func(prefix string) bool { return netip.MustParsePrefix(prefix).Contains(address) })
}

// Sender is safe for concurrent use.
type Sender struct {
	client       http.Client
	allowPrivate bool
}

// NewSender returns a sender. Unless allowPrivate is set it connects only to public addresses,
// so that a caller cannot reach the service's own network through it.
func NewSender(allowPrivate bool) *Sender {
	// The check is of the address that is dialled, whatever a name resolved to a moment before.
	dialer := net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		if target, err := netip.ParseAddrPort(address); !allowPrivate && (err != nil || !isPublic(target.Addr())) {
			return errPrivate
		}
		return nil
	}}
	transport := &http.Transport{DialContext: dialer.DialContext, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: maxReplyBytes}
	if allowPrivate { // a proxy would dial past the check
		transport.Proxy = http.ProxyFromEnvironment
	}
	return &Sender{allowPrivate: allowPrivate, client: http.Client{
		Transport: transport, Timeout: timeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Check refuses a URL that nothing could ever be sent to.
func (s *Sender) Check(target string) error {
	parsed, err := url.Parse(target)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" {
		return contract.ErrInvalidArgument.Errorf("a webhook's url begins with https:// or http://, and a host")
	}
	if address, err := netip.ParseAddr(parsed.Hostname()); err == nil && !s.allowPrivate && !isPublic(address) {
		return contract.ErrInvalidArgument.Errorf("the webhook's url: %w", errPrivate)
	}
	return nil
}

// Send makes one attempt. Its outcome is for the webhook's owner, and has nothing of the service's own network.
func (s *Sender) Send(ctx context.Context, to store.Webhook, body []byte) (delivered bool, outcome string) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(body))
	if err != nil {
		return false, "the URL is malformed"
	}
	// E2B's signature is a plain digest, and no HMAC.
	digest := sha256.Sum256(append([]byte(to.Secret), body...))
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "User-Agent": {"abx/" + contract.Version}, "E2b-Webhook-Id": {to.ID}, "E2b-Delivery-Id": {uuid.NewString()},
		"E2b-Signature-Version": {"v1"}, "E2b-Signature": {base64.RawStdEncoding.EncodeToString(digest[:])},
	}
	response, err := s.client.Do(request)
	switch {
	case errors.Is(err, errPrivate):
		return false, errPrivate.Error()
	case errors.As(err, new(*net.DNSError)):
		return false, "the host name does not resolve"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return false, "the certificate is not trusted"
	case os.IsTimeout(err):
		return false, fmt.Sprintf("no answer within %v", timeout)
	case err != nil:
		return false, "the connection failed"
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, maxReplyBytes)) // only so that the connection can be used again
	return response.StatusCode/100 == 2, fmt.Sprint("HTTP ", response.StatusCode)
}

// Close frees the idle connections.
func (s *Sender) Close() { s.client.CloseIdleConnections() }
