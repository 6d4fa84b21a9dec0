package testbed

import (
	"io"
	"net/http"
)

// Steady wraps a reverse proxy. net/http closes a request's body when the reply begins, and
// a proxy that looked for the body's end only after that would cut the reply.
func Steady(proxy http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r = r.WithContext(r.Context()); r.ContentLength > 0 {
			r.Body = io.NopCloser(io.LimitReader(r.Body, r.ContentLength))
		}
		proxy.ServeHTTP(w, r)
	})
}
