package app

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/face/rest"
)

// listenAddress is the context key of the address that a request's listener is bound to.
type listenAddress struct{}

// Guard gives a handler on a listener of its own what [App.ServeHTTP] gives every face:
// the checks against web pages, a memory lease, and answers about its calls.
func (a *App) Guard(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !a.refusesPage(w, r) {
			a.watch(w, r, handler.ServeHTTP)
		}
	})
}

// refusesPage replies to a request that would be admitted without a token and
// may come from a web page, which any site that the user visits could send.
func (a *App) refusesPage(w http.ResponseWriter, r *http.Request) bool {
	err := checkOrigin(r)
	if err == nil {
		return false
	}
	anonymous, closed := a.Gate.Policy().Authenticate()
	if identity, _ := a.Gate.Authenticate(r.Header); closed != nil || identity.ID != anonymous.ID {
		return false
	}
	rest.WriteError(w, "", err)
	return true
}

func checkOrigin(r *http.Request) error {
	for _, origin := range r.Header.Values("Origin") {
		if parsed, err := url.Parse(origin); err != nil || parsed.Host == "" || !strings.EqualFold(parsed.Host, r.Host) {
			return contract.ErrForeignOrigin.Errorf("the request comes from the origin %q", origin)
		}
	}
	// A page's images and links carry no Origin.
	if site := r.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
		return contract.ErrForeignOrigin.Errorf("the request comes from another site")
	}
	// A site can point its own name at loopback, and is then its own origin.
	if onLoopback(r) && !namesLoopback(r.Host) {
		return contract.ErrForeignOrigin.Errorf("the request names the host %q", r.Host)
	}
	return nil
}

func onLoopback(r *http.Request) bool {
	address := r.Context().Value(listenAddress{})
	if address == nil {
		address = r.Context().Value(http.LocalAddrContextKey)
	}
	tcp, ok := address.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

func namesLoopback(host string) bool {
	name := strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	if address, err := netip.ParseAddr(name); err == nil {
		return address.IsLoopback() || address.IsUnspecified()
	}
	return name == "" || name == "localhost" || strings.HasSuffix(name, ".localhost")
}
