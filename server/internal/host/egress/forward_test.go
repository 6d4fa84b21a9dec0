package egress

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"testing"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// A transport reads once more after a body's last byte, and cuts the reply if that fails.
func TestBodyStillEndsOnceTheReplyHasBegun(t *testing.T) {
	sent := make(chan io.Reader, 1)
	reply, finish := io.Pipe()
	upstream := roundTripFunc(func(r *http.Request) (*http.Response, error) {
		_, err := io.CopyN(io.Discard, r.Body, r.ContentLength)
		sent <- r.Body
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, ContentLength: -1, Body: reply}, err
	})
	front := httptest.NewServer(forwarder(upstream, func(*httputil.ProxyRequest) {}, nil))
	defer front.Close()
	defer finish.Close()
	response, err := http.Post(front.URL, "text/plain", strings.NewReader("a prompt"))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, <-sent); err != nil {
		t.Error(err)
	}
}
