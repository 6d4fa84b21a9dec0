package serverclient_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client/serverclient"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// against returns a client of a server that behaves as handler says.
func against(t *testing.T, options serverclient.Options, handler http.HandlerFunc) *serverclient.Client {
	site := httptest.NewServer(handler)
	t.Cleanup(site.Close)
	return connect(t, site.URL+"/box?sig=secret", options)
}

func TestHeaders(t *testing.T) {
	type headers = map[string]string
	for _, c := range []struct {
		options serverclient.Options
		want    http.Header
	}{
		{serverclient.Options{}, http.Header{"Content-Type": {"application/json"}}},
		{serverclient.Options{Token: "T\r\n"}, http.Header{"Authorization": {"Bearer T"}, "X-Access-Token": {"T"}}},
		{serverclient.Options{Token: "T", GatewayHeaders: headers{"x-access-token": "W"}}, http.Header{"Authorization": {"Bearer T"}, "X-Access-Token": {"W"}}},
		{serverclient.Options{GatewayHeaders: headers{"Authorization": "W"}}, http.Header{"Authorization": {"W"}}},
		{serverclient.Options{Headers: headers{"content-type": "text/json"}}, http.Header{"Content-Type": {"text/json"}}},
	} {
		_, err := against(t, c.options, func(w http.ResponseWriter, r *http.Request) {
			for _, name := range []string{"Authorization", "X-Access-Token", "Content-Type"} {
				if want := c.want[name]; (want != nil || name != "Content-Type") && !reflect.DeepEqual(r.Header[name], want) {
					t.Errorf("%s is %q, want %q", name, r.Header[name], want)
				}
			}
			fmt.Fprint(w, "{}")
		}).EnvSet(t.Context(), nil)
		check(t, err)
	}
	for i, options := range []serverclient.Options{
		{Token: "secret", GatewayHeaders: headers{"authorization": "secret"}},
		{Headers: headers{"X-Zone": "secret"}, GatewayHeaders: headers{"x-zone": "secret"}},
		{Headers: headers{"HOST": "secret"}}, {Headers: headers{":authority": "secret"}}, {GatewayHeaders: headers{"x_forwarded_host": "secret"}},
		{Headers: headers{"A": "secret\r\nB: c"}}, {Token: "sec\nret"}, {Timeout: -1}, {Timeout: serverclient.MaxTimeout + 1},
	} {
		if _, err := serverclient.New("http://127.0.0.1", options); !errors.Is(err, contract.ErrInvalidArgument) || strings.Contains(err.Error(), "secret") {
			t.Errorf("options %d gave %v", i, err)
		}
	}
}

func drain[T any](events func(func(T, error) bool)) (err error) {
	for _, err = range events {
	}
	return err
}

func TestBadReplies(t *testing.T) {
	ctx := t.Context()
	calls := map[string]func(*serverclient.Client) error{
		"health":   func(c *serverclient.Client) error { _, err := c.Health(ctx, nil); return err },
		"list":     func(c *serverclient.Client) error { _, err := c.ListCommands(ctx, nil); return err },
		"call":     func(c *serverclient.Client) error { return c.Call(ctx, "x", nil, nil) },
		"download": func(c *serverclient.Client) error { _, err := c.Download(ctx, nil, io.Discard); return err },
		"stream":   func(c *serverclient.Client) error { return drain(c.ShellStream(ctx, nil)) },
		"terminal": func(c *serverclient.Client) error { _, err := c.Terminal(ctx, "x"); return err },
	}
	for _, c := range []struct {
		call   string
		status int
		body   string
		want   error
	}{
		{"health", 302, "", contract.ErrRedirect},
		{"terminal", 307, "", contract.ErrRedirect},
		{"health", 502, "upstream is down", contract.ErrServer},
		{"terminal", 401, "", contract.ErrUnauthorized},
		{"terminal", 200, "{}", contract.ErrProtocol},
		{"health", 200, "[]", contract.ErrProtocol},
		{"health", 200, "<html>", contract.ErrProtocol},
		{"health", 200, "", contract.ErrProtocol},
		{"list", 200, `{}`, contract.ErrProtocol},
		{"list", 200, `{"commands":null}`, contract.ErrProtocol},
		{"list", 200, `{"commands":[{"name":1}]}`, contract.ErrProtocol},
		{"call", 200, `{}`, contract.ErrProtocol},
		{"call", 200, `{"result":null}`, nil},
		{"download", 200, `{"content_base64":null}`, contract.ErrProtocol},
		{"download", 200, `{"content_base64":"aGk=`, contract.ErrProtocol},
		{"stream", 200, `{}`, contract.ErrProtocol},
		{"stream", 200, "event: stdout\ndata: {\"data\":\"a\"}\n\n", contract.ErrConnection},
		{"stream", 200, "event: exit\ndata: {\"exit_code\":0}\n", contract.ErrConnection},
		{"stream", 200, "event: new\r\ndata: 1\r\n\r\n: hi\r\n\r\nevent:exit\r\ndata:{}\r\n\r\n", nil},
	} {
		var requests atomic.Int32
		client := against(t, serverclient.Options{}, func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.Header().Set("Location", "/box/elsewhere")
			if strings.HasPrefix(c.body, "event") {
				w.Header().Set("Content-Type", "text/event-stream")
			}
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		})
		err := calls[c.call](client)
		if !errors.Is(err, c.want) || requests.Load() != 1 || err != nil && contract.AsError(err).Endpoint == "" || c.status >= 300 && contract.AsError(err).Status != c.status {
			t.Errorf("%s with %d %q gave %#v after %d requests", c.call, c.status, c.body, err, requests.Load())
		}
		if client.Healthy(ctx) {
			t.Errorf("%d %q passes for healthy", c.status, c.body)
		}
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestSecretsStayOutOfErrorsAndPrinting(t *testing.T) {
	options := serverclient.Options{Token: "secret", Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		return nil, fmt.Errorf("cannot send %v with %v", r.URL, r.Header)
	})}
	c := connect(t, "http://127.0.0.1/box/?sig=secret", options)
	_, err := c.Health(t.Context(), nil)
	printed := fmt.Sprintf("%v %+v %#v %#v %v %#v %v", c, *c, c, options, err, err, errors.Unwrap(err))
	if !errors.Is(err, contract.ErrConnection) || strings.Contains(printed, "secret") || !strings.Contains(err.Error(), "http://127.0.0.1/box") {
		t.Error(printed)
	}
}

func TestTimeoutCancelAndClose(t *testing.T) {
	arrived := make(chan struct{}, 3)
	silent := func(_ http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		<-r.Context().Done()
	}
	c := against(t, serverclient.Options{Timeout: serverclient.MaxTimeout}, silent)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-arrived
		cancel()
		<-arrived
		c.Close()
	}()
	if _, err := c.Health(ctx, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelling gave %v", err)
	}
	for range 2 {
		if _, err := c.Health(t.Context(), nil); !errors.Is(err, contract.ErrConnection) {
			t.Errorf("closing gave %v", err)
		}
	}

	hasty := serverclient.Options{Timeout: time.Millisecond}
	if _, err := against(t, hasty, silent).Health(t.Context(), nil); !errors.Is(err, contract.ErrConnection) || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("silence gave %v", err)
	}
	if _, err := connect(t, serve(t), hasty).Shell(t.Context(), &abxv1.ShellRequest{Command: "sleep 0.05"}); !errors.Is(err, contract.ErrUnauthorized) {
		t.Errorf("Shell did not get the command's own time: %v", err)
	}
}

func TestUploadsOfKnownSizeHaveALength(t *testing.T) {
	c := against(t, serverclient.Options{}, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprintf(w, `{"bytes":%d}`, r.ContentLength)
	})
	const envelope = len(`{"path":"a","content_base64":""}`)
	for content, want := range map[io.Reader]int{
		nil: envelope, strings.NewReader("1234"): envelope + 8,
		io.NewSectionReader(strings.NewReader("123"), 0, 3): envelope + 4, io.MultiReader(strings.NewReader("1")): -1,
	} {
		if reply, err := c.Upload(t.Context(), &abxv1.UploadRequest{Path: "a"}, content); err != nil || reply.GetBytes() != int64(want) {
			t.Errorf("a %T gave %v, %v", content, reply, err)
		}
	}
}
