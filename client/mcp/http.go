package mcp

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	maxSessions = 100
	sessionIdle = time.Hour
)

// HTTPOptions say who may call a [Server.Handler].
type HTTPOptions struct {
	// Token must come as a Bearer token. Empty admits everyone who can reach the listener.
	Token string
	// AllowedOrigins are the web origins that may call, beside those on loopback. Without a
	// Token, a page in a browser must be named here even if it is on loopback.
	AllowedOrigins []string
}

// Handler serves Streamable HTTP at /mcp, and /health. It holds 100 sessions at
// most, and ends one that is idle for an hour.
func (s *Server) Handler(options HTTPOptions) http.Handler {
	streamable := sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return s.sdk }, &sdk.StreamableHTTPOptions{
		SessionTimeout: sessionIdle, MaxRequestBodyBytes: maxMessageBytes,
		// A token stops DNS rebinding too, and lets a reverse proxy on this machine pass on its own Host.
		DisableLocalhostProtection: options.Token != "",
	})
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"status":"ok"}`)
	})
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		origin := r.Header.Get("Origin")
		w.Header().Add("Vary", "Origin")
		if options.sharesWith(origin) {
			w.Header().Set("Access-Control-Allow-Origin", origin)
			w.Header().Set("Access-Control-Expose-Headers", "Mcp-Session-Id, Mcp-Protocol-Version, WWW-Authenticate")
		}
		isPreflight := r.Method == http.MethodOptions && origin != ""
		switch {
		case !options.allowsOrigin(origin), isPreflight && !options.sharesWith(origin):
			refuse(w, http.StatusForbidden, -32000, "this origin is not allowed; add it to ABX_MCP_ALLOWED_ORIGINS")
		case isPreflight: // a browser sends it without the token
			answerPreflight(w, r)
		case !options.allowsToken(r.Header.Get("Authorization")):
			w.Header().Set("WWW-Authenticate", "Bearer")
			refuse(w, http.StatusUnauthorized, -32001, "send the server's token as a Bearer token")
		case r.Method == http.MethodGet:
			// The server never speaks first, and an open stream would keep an abandoned session alive.
			w.Header().Set("Allow", "POST, DELETE")
			refuse(w, http.StatusMethodNotAllowed, -32000, "use POST")
		case r.Header.Get("Mcp-Session-Id") == "" && len(slices.Collect(s.sdk.Sessions())) >= maxSessions:
			refuse(w, http.StatusServiceUnavailable, -32000, "there are too many sessions; end one with DELETE")
		default:
			streamable.ServeHTTP(w, r)
		}
	})
	return mux
}

func answerPreflight(w http.ResponseWriter, r *http.Request) {
	w.Header().Add("Vary", "Access-Control-Request-Headers")
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	// The protocol's headers grow with its versions, and it is the origin that is trusted.
	w.Header().Set("Access-Control-Allow-Headers", strings.Join(r.Header.Values("Access-Control-Request-Headers"), ","))
	w.Header().Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
}

func (o HTTPOptions) allowsOrigin(origin string) bool {
	return origin == "" || isLoopback(origin) || o.lists(origin)
}

// sharesWith reports whether a browser may let a page of this origin call. A page on loopback
// can be a sandbox's own, served through a forwarded port, so it must at least know a token.
func (o HTTPOptions) sharesWith(origin string) bool {
	return origin != "" && (o.lists(origin) || isLoopback(origin) && o.Token != "")
}

func (o HTTPOptions) lists(origin string) bool {
	return slices.ContainsFunc(o.AllowedOrigins, func(allowed string) bool {
		return strings.EqualFold(strings.TrimSuffix(strings.TrimSpace(allowed), "/"), origin)
	})
}

func isLoopback(origin string) bool {
	parsed, err := url.Parse(origin)
	return err == nil && slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, parsed.Hostname())
}

func (o HTTPOptions) allowsToken(authorization string) bool {
	scheme, token, _ := strings.Cut(authorization, " ")
	got, want := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(o.Token))
	return o.Token == "" || strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

func refuse(w http.ResponseWriter, status, code int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"jsonrpc":"2.0","id":null,"error":{"code":%d,"message":%q}}`, code, message)
}
