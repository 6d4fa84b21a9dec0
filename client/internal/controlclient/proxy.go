package controlclient

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// dialThroughProxy opens a tunnel by way of the user's proxy. http.Transport does the work,
// since it knows each kind of proxy and how to log in to it.
func dialThroughProxy(ctx context.Context, request *http.Request, proxy *url.URL) (net.Conn, error) {
	// Many proxies close both directions when one is closed, so the end of input goes as a chunk.
	request.Header.Set(control.TunnelChunksHeader, "1")
	var conn net.Conn
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { conn = info.Conn }}
	transport := &http.Transport{
		Proxy: http.ProxyURL(proxy), Protocols: new(http.Protocols),
		DisableKeepAlives: true, MaxResponseHeaderBytes: maxReplyBytes,
	}
	transport.Protocols.SetHTTP1(true) // HTTP/2 has no Upgrade
	response, err := transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, trace)))
	if err != nil {
		return nil, contract.ErrConnection.Errorf("the sandbox cannot be reached through the proxy %s: %w", proxy.Host, err).
			Suggest("Check HTTPS_PROXY, or name the sandbox's host in NO_PROXY.")
	}
	if response.StatusCode != http.StatusSwitchingProtocols {
		defer response.Body.Close()
		return nil, refusal(response)
	}
	chunks := response.Header.Get(control.TunnelChunksHeader) != ""
	return &tunnel{Conn: upgraded{conn, response.Body}, chunks: chunks}, nil
}

// upgraded is the connection under a reply's body. The body has no deadlines, but it must be
// what is read, since it may hold bytes that arrived with the reply.
type upgraded struct {
	net.Conn
	body io.Reader
}

func (u upgraded) Read(p []byte) (int, error) { return u.body.Read(p) }
