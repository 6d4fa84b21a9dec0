package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// target reads the sandbox and port that a request names, by host name or by headers.
func (s *Service) target(r *http.Request) (id string, port int, routed bool) {
	label, _, dotted := strings.Cut(strings.ToLower(r.Host), ".")
	number, id, _ := strings.Cut(label, "-")
	// A machine's own name, such as 10-0-0-7.internal, has more dashes or is short.
	if port, err := strconv.Atoi(number); err == nil && dotted && len(id) >= 8 && !strings.Contains(id, "-") {
		return id, port, true
	}
	if id = r.Header.Get(e2bapi.SandboxHeader); id == "" {
		return "", 0, false
	}
	port, _ = strconv.Atoi(r.Header.Get(e2bapi.PortHeader))
	return id, port, true
}

// forward carries a request to a port of a sandbox, without buffering either way.
func (s *Service) forward(w http.ResponseWriter, r *http.Request, id string, port int) {
	if port < 1 || port > 65535 {
		s.fail(w, http.StatusBadRequest, contract.ErrInvalidArgument.Errorf("the port must be from 1 to 65535"), id)
		return
	}
	l, err := s.link(r.Context(), id)
	if err != nil {
		s.unreachable(w, err, id)
		return
	}
	defer s.links.put(l)
	if s.links.crowded(l) {
		s.fail(w, http.StatusTooManyRequests, contract.ErrConcurrencyLimited.Errorf("the sandbox has %d requests in progress", maxConnections).Suggest("Let some finish."), id)
		return
	}
	ctx, cut := context.WithCancel(r.Context())
	defer cut()
	r = r.Clone(ctx)
	door := &door{keys: s.keys, sandbox: l.handle, request: r, cut: cut}
	defer door.close()
	// The server checks its own token. The SDK sends none on the interpreter's context routes.
	ownPort := port == provider.EnvdPort || port == provider.ServerPort
	isWorkload := !ownPort && port != provider.InterpreterPort
	if port == provider.InterpreterPort || isWorkload && l.handle.Info.Metadata[privateMetadata] != "" {
		if err := door.demandTrafficToken(); err != nil {
			s.fail(w, http.StatusForbidden, err, id)
			return
		}
	}
	if !isWorkload {
		if err := door.exchangeAccessTokens(); err != nil {
			s.fail(w, http.StatusUnauthorized, err, id)
			return
		}
	}
	if err := s.ensureRunning(ctx, l.handle.Info, isWorkload || door.admitted); err != nil {
		s.unreachable(w, err, id)
		return
	}

	proxy := &httputil.ReverseProxy{
		Transport: l.server, BufferPool: &buffers, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			s.links.drop(id)
			// The body may be half read. On HTTP/2 this header would end other requests too.
			if r.ProtoMajor == 1 {
				w.Header().Set("Connection", "close")
			}
			// The cause alone may be just "EOF", as when the sandbox is killed during the request.
			s.unreachable(w, fmt.Errorf("port %d of the sandbox gave no answer: %w", port, err), id)
		},
	}
	target, _ := url.Parse(l.handle.Server.URL) // the provider made it
	if isWorkload {
		proxy.Transport = hostFallback{next: l.ports, wantsLocalhost: &l.wantsLocalhost}
		if mask := l.handle.Info.Metadata[maskMetadata]; mask != "" {
			proxy.Transport = hostMask{next: l.ports, host: maskedHost(mask, port)}
		}
		proxy.FlushInterval, target = -1, &url.URL{Scheme: "http", Host: "localhost:" + strconv.Itoa(port)}
	} else {
		proxy.ModifyResponse = keepChunked
	}
	proxy.Rewrite = func(p *httputil.ProxyRequest) {
		p.SetURL(target)
		p.Out.URL.RawQuery = p.In.URL.RawQuery
		for _, ours := range []string{e2bapi.KeyHeader, e2bapi.TrafficTokenHeader} {
			p.Out.Header.Del(ours)
		}
		if path := p.In.URL.Path; port == provider.InterpreterPort && (path == wire.ExecutePath || strings.HasPrefix(path, wire.ContextsPath)) {
			p.Out.Header.Set(accessTokenHeader, l.handle.Token)
		} else if isWorkload {
			p.SetXForwarded()
			p.Out.Host = p.In.Host
		}
	}
	// A refusal may come while the request is still being sent.
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	proxy.ServeHTTP(w, r)
}

// keepChunked keeps an empty reply from getting "Content-Length: 0" here. The server avoids that,
// because it lets one cancelled call of a Go client break another.
func keepChunked(response *http.Response) error {
	if slices.Contains(response.TransferEncoding, "chunked") {
		response.Header.Set("Transfer-Encoding", "chunked")
	}
	return nil
}

// unreachable answers 502, by which the SDKs know that a sandbox is not running.
func (s *Service) unreachable(w http.ResponseWriter, err error, id string) {
	if errors.Is(err, contract.ErrSandboxNotFound) {
		// These are E2B's words, which programs look for.
		err = contract.ErrSandboxNotFound.Errorf("The sandbox was not found").Suggest("It was killed, it expired or it never existed.")
	} else {
		// Our own client then asks the control plane for the cause.
		err = contract.ErrConnection.Errorf("%w", err)
	}
	s.fail(w, http.StatusBadGateway, err, id)
}

// forwardSigned finds the sandbox of a signed URL, which names none, by trying each one's token.
func (s *Service) forwardSigned(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodOptions {
		// A browser's question before an upload carries the same URL.
		for _, name := range []string{"Origin", "Headers", "Methods"} {
			w.Header().Set("Access-Control-Allow-"+name, "*")
		}
		w.WriteHeader(http.StatusNoContent)
		return
	}
	id, err := s.findSigned(r)
	switch {
	case id != "":
		s.forward(w, r, id, provider.EnvdPort)
	case err != nil:
		// The sandbox may be one that was not listed. The caller has shown no key, so only the log gets the cause.
		s.logFailure("check a signature", err)
		s.fail(w, http.StatusServiceUnavailable, contract.ErrProvider.Errorf("the signature cannot be checked now").Suggest("Try again."), "")
	default:
		writeJSON(w, http.StatusUnauthorized, e2bapi.Error{Code: http.StatusUnauthorized, Message: "the signature is not that of a running sandbox"})
	}
}

func (s *Service) findSigned(r *http.Request) (id string, failure error) {
	if !r.URL.Query().Has(signatureParameter) {
		return "", nil
	}
	signed, keysOf := signedURLOf(r), map[string][]string{}
	for info, err := range s.sandboxes(r.Context()) {
		failure = cmp.Or(failure, err)
		owner := info.Metadata[ownerMetadata]
		if err != nil || owner == "" {
			continue
		}
		if keysOf[owner] == nil {
			keysOf[owner], err = s.keys.idsOf(r.Context(), owner)
			failure = cmp.Or(failure, err)
		}
		if token, err := s.tokenOf(r.Context(), info); err == nil && signed.signer(token, keysOf[owner]) != "" {
			return info.ID, nil
		}
	}
	return "", failure
}

type bufferPool struct{ pool sync.Pool }

var buffers bufferPool

const bufferSize = 64 << 10

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[bufferSize]byte)(buffer)) }
