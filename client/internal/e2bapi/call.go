package e2bapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxReplyBytes = 16 << 20
	maxAttempts   = 4
	firstBackoff  = 200 * time.Millisecond
	// maxRetryAfter is the longest wait that is not left to the caller.
	maxRetryAfter = 30 * time.Second
)

// NewHTTP returns the client for a control plane. It follows no redirect, which would take the key elsewhere.
func NewHTTP(settings provider.Settings) *http.Client {
	t := transport.NewHTTP(settings, nil)
	t.MaxConnsPerHost, _ = strconv.Atoi(settings(contract.ConfigMaxConnections))
	return &http.Client{
		Transport: t, Timeout: config.Seconds(settings(contract.ConfigHTTPTimeout)),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Call is one request.
type Call struct {
	Method, Path string
	Query        url.Values
	// Body and Reply are JSON, and may be nil.
	Body, Reply any
	// NotFound is what a 404 means. By default it is a sandbox.
	NotFound contract.ErrorKind
	// Once marks a call that must not be repeated unless it was refused.
	Once bool
	// Slow marks a call that may take longer than http_timeout.
	Slow bool
}

// Do makes a call, and repeats it with back-off after a rate limit or a failure in passing.
func (p *Plane) Do(ctx context.Context, call Call) (header http.Header, err error) {
	err = retry(ctx, !call.Once, func() error {
		header, err = p.attempt(ctx, call)
		return err
	})
	return header, err
}

func retry(ctx context.Context, safeToRepeat bool, attempt func() error) error {
	for tries, backoff := 1, firstBackoff; ; tries, backoff = tries+1, 2*backoff {
		err := contract.AsError(attempt())
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return transport.ContextError(ctx)
		case tries == maxAttempts || err.RetryAfter > maxRetryAfter:
			return err
		case err.RetryAfter == 0 && (!safeToRepeat || !errors.Is(err, contract.ErrConnection)):
			return err
		}
		select {
		case <-time.After(max(err.RetryAfter, backoff) + rand.N(backoff)):
		case <-ctx.Done():
			return transport.ContextError(ctx)
		}
	}
}

func (p *Plane) attempt(ctx context.Context, call Call) (http.Header, error) {
	var body io.Reader
	if call.Body != nil {
		encoded, err := json.Marshal(call.Body)
		if err != nil {
			return nil, err
		}
		body = bytes.NewReader(encoded)
	}
	request, err := http.NewRequestWithContext(ctx, call.Method, p.BaseURL+call.Path, body)
	if err != nil {
		return nil, contract.ErrConfig.Errorf("the base URL of %s is malformed", p.ProviderName)
	}
	request.URL.RawQuery = call.Query.Encode()
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if err := p.Authorize(ctx, request.Header); err != nil {
		return nil, err
	}
	client := *p.HTTP
	if call.Slow {
		client.Timeout = 0
	}
	response, err := client.Do(request)
	var data []byte
	if err == nil {
		defer response.Body.Close()
		data, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	}
	if err != nil {
		return nil, contract.ErrConnection.Errorf("%s cannot be reached: %s", p.ProviderName, cmp.Or(errors.Unwrap(err), err).Error())
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, p.failure(call, response, data)
	}
	if call.Reply != nil {
		if err := json.Unmarshal(data, call.Reply); err != nil {
			return nil, contract.ErrProtocol.Errorf("the reply of %s: %w", p.ProviderName, err).Suggest("Check the provider's base URL.")
		}
	}
	return response.Header, nil
}

func (p *Plane) failure(call Call, response *http.Response, data []byte) error {
	var reply Error
	_ = json.Unmarshal(data, &reply) // a proxy's page leaves it empty
	kind := cmp.Or(contract.ErrorKind(reply.Kind), map[int]contract.ErrorKind{
		http.StatusBadRequest: contract.ErrInvalidArgument, http.StatusUnauthorized: p.Refused, http.StatusForbidden: p.Refused,
		http.StatusNotFound: cmp.Or(call.NotFound, contract.ErrSandboxNotFound), http.StatusConflict: contract.ErrConflict,
		http.StatusTooManyRequests: contract.ErrQuotaExceeded, http.StatusNotImplemented: contract.ErrFeatureNotSupported,
		http.StatusBadGateway: contract.ErrConnection, http.StatusServiceUnavailable: contract.ErrConnection,
		http.StatusGatewayTimeout: contract.ErrConnection,
	}[response.StatusCode], contract.ErrProvider)
	if kind == contract.ErrTemplateNotFound && call.NotFound == contract.ErrResourceNotFound {
		kind = call.NotFound // a snapshot is named as a template is
	}
	err := kind.Errorf("%s: %s", p.ProviderName, cmp.Or(reply.Message, response.Status))
	if seconds, _ := strconv.Atoi(response.Header.Get("Retry-After")); response.StatusCode == http.StatusTooManyRequests {
		err.RetryAfter = time.Duration(max(seconds, 0)) * time.Second
	}
	return err.Suggest(cmp.Or(reply.Suggestion, err.Suggestion))
}
