package e2bapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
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

// Do makes a call, and repeats it with back-off after a rate limit or a passing failure.
// Several calls are forms of the same one, newest first: the first whose route the service has is made.
func (p *Plane) Do(ctx context.Context, forms ...Call) (header http.Header, err error) {
	err = retry(ctx, !forms[0].Once, func() error {
		header, err = p.firstServed(ctx, forms)
		return err
	})
	return header, err
}

func (p *Plane) firstServed(ctx context.Context, forms []Call) (http.Header, error) {
	var answer reply
	var call Call
	for _, call = range forms {
		var err error
		if answer, err = p.send(ctx, call); err != nil {
			return nil, err
		}
		if !answer.lacksRoute() {
			break
		}
	}
	if answer.StatusCode >= http.StatusMultipleChoices {
		return answer.Header, p.failure(call, answer)
	}
	if call.Reply == nil {
		return answer.Header, nil
	}
	if err := json.Unmarshal(answer.data, call.Reply); err != nil {
		return nil, contract.ErrProtocol.Errorf("the reply of %s: %w", p.ProviderName, err).Suggest("Check the provider's base URL.")
	}
	return answer.Header, nil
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
		if err := sleep(ctx, max(err.RetryAfter, backoff)+rand.N(backoff)); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return transport.ContextError(ctx)
	}
}

// send makes one request. It fails only if there is no reply.
func (p *Plane) send(ctx context.Context, call Call) (reply, error) {
	var body io.Reader
	if call.Body != nil {
		encoded, err := json.Marshal(call.Body)
		if err != nil {
			return reply{}, err
		}
		body = bytes.NewReader(encoded)
	}
	request, err := http.NewRequestWithContext(ctx, call.Method, p.BaseURL+call.Path, body)
	if err != nil {
		return reply{}, contract.ErrConfig.Errorf("the base URL of %s is malformed", p.ProviderName)
	}
	request.URL.RawQuery = call.Query.Encode()
	maps.Copy(request.Header, p.Credentials)
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	client := *p.HTTP
	if call.Slow {
		client.Timeout = 0
	}
	response, err := client.Do(request)
	if err != nil {
		return reply{}, p.unreachable(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if err != nil {
		return reply{}, p.unreachable(err)
	}
	return reply{response, data}, nil
}

func (p *Plane) unreachable(err error) error {
	cause := cmp.Or(errors.Unwrap(err), err) // without the URL
	return contract.ErrConnection.Errorf("%s cannot be reached: %s", p.ProviderName, cause.Error())
}
