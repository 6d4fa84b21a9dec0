package serve

import (
	"net/http"
	"net/url"
	"slices"
	"sync"
)

// hostRefusals are the statuses with which servers turn down a Host that they do not know.
var hostRefusals = []int{http.StatusBadRequest, http.StatusForbidden, http.StatusMisdirectedRequest}

// hostFallback carries requests to the ports of one sandbox. Most servers want the public name in
// Host, and make their links from it. Development servers, such as Vite, Rails and Django, take
// only localhost. So a GET that is refused is sent once more as if from inside the sandbox, and if
// that helps, so is every later request to that port.
type hostFallback struct {
	next http.RoundTripper
	// wantsLocalhost holds the addresses, as localhost:PORT, for which it has helped.
	wantsLocalhost *sync.Map
}

func (h hostFallback) RoundTrip(r *http.Request) (*http.Response, error) {
	if _, known := h.wantsLocalhost.Load(r.URL.Host); known {
		return h.asLocalhost(r)
	}
	response, err := h.next.RoundTrip(r)
	canRepeat := (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.Body == nil
	if err != nil || !canRepeat || !slices.Contains(hostRefusals, response.StatusCode) {
		return response, err
	}
	second, err := h.asLocalhost(r)
	if err != nil {
		return response, nil //nolint:nilerr // The first answer stands.
	}
	if slices.Contains(hostRefusals, second.StatusCode) {
		second.Body.Close()
		return response, nil
	}
	response.Body.Close()
	h.wantsLocalhost.Store(r.URL.Host, true)
	return second, nil
}

func (h hostFallback) asLocalhost(r *http.Request) (*http.Response, error) {
	inner := r.Clone(r.Context())
	inner.Host = r.URL.Host
	// A request from the server's own page must still look like one. Any other origin stays.
	if origin, err := url.Parse(r.Header.Get("Origin")); err == nil && origin.Host != "" && origin.Host == r.Host {
		inner.Header.Set("Origin", "http://"+inner.Host)
	}
	response, err := h.next.RoundTrip(inner)
	if err != nil {
		return nil, err
	}
	if location, err := url.Parse(response.Header.Get("Location")); err == nil && location.Host == inner.Host {
		location.Scheme, location.Host = "", r.Host // the browser keeps its scheme
		response.Header.Set("Location", location.String())
	}
	return response, nil
}
