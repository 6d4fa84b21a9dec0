package rest

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/gorilla/websocket"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
	"github.com/agent-sandbox-go/abx/server/internal/route"
)

const (
	pingInterval = 20 * time.Second
	// stallLimit is how long a client that takes no frames may slow its terminal.
	stallLimit = time.Minute
	closeLimit = time.Second
)

// serveSocket upgrades first, because clients expect a refusal as a close frame.
func (f *face) serveSocket(w http.ResponseWriter, request *http.Request, r *route.Route) {
	upgrader := websocket.Upgrader{
		// A server with a token admits any page that has it, and one without has checked already.
		CheckOrigin: func(*http.Request) bool { return true },
		Error: func(w http.ResponseWriter, _ *http.Request, _ int, _ error) {
			WriteError(w, r.ID, contract.ErrRouteNotFound.Errorf("%s takes only WebSocket connections", r.Path))
		},
	}
	conn, err := upgrader.Upgrade(w, request, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	code, reason := websocket.CloseNormalClosure, ""
	if err := f.converse(conn, request, r); err != nil {
		code, reason = wire.ToCloseFrame(err)
	}
	_ = conn.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(code, reason), time.Now().Add(closeLimit))
	// Closing with input unread would reset the connection, and could lose the frame.
	_ = conn.NetConn().SetReadDeadline(time.Now().Add(closeLimit))
	if half, ok := conn.NetConn().(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	_, _ = io.Copy(io.Discard, conn.NetConn())
}

func (f *face) converse(conn *websocket.Conn, request *http.Request, r *route.Route) (err error) {
	query, queryErr := wire.ParseQuery(request.URL.RawQuery)
	header := request.Header
	// A web page cannot set a WebSocket's headers.
	if token := query["token"]; token != "" && header.Get("Authorization") == "" && header.Get("X-Access-Token") == "" {
		header = http.Header{"X-Access-Token": {token}}
	}
	call, err := f.gate.Enter(header, r.ID, r.Method)
	if err != nil {
		return err
	}
	defer func() { call.Finish(err) }()
	if queryErr != nil {
		return queryErr
	}
	first := r.NewRequest()
	if err := wire.SetParameters(query, first); err != nil {
		return err
	}

	ctx, hangUp := context.WithCancel(admission.WithCall(request.Context(), call))
	defer hangUp()
	defer context.AfterFunc(request.Context(), func() { conn.Close() })()
	go keepAlive(ctx, conn, hangUp)
	conn.SetReadLimit(int64(call.Limit(limits.MaxRequestBytes)))
	receive := func() (proto.Message, error) {
		for {
			_, data, err := conn.ReadMessage()
			if err != nil {
				hangUp()
				return nil, io.EOF
			}
			if frame := r.NewRequest(); wire.UnmarshalRequest(data, frame) == nil {
				return frame, nil
			}
		}
	}
	var buffer []byte
	err = r.Socket(ctx, first, receive, func(frame proto.Message) error {
		buffer = wire.AppendReply(buffer[:0], frame)
		_ = conn.SetWriteDeadline(time.Now().Add(stallLimit))
		err := conn.WriteMessage(websocket.TextMessage, buffer)
		if err != nil {
			hangUp()
		}
		return err
	})
	if ctx.Err() != nil {
		return nil // Hanging up is how a socket ends.
	}
	return err
}

// keepAlive keeps proxies from closing a quiet socket, and finds out when the client is gone.
func keepAlive(ctx context.Context, conn *websocket.Conn, hangUp func()) {
	defer hangUp()
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if conn.WriteControl(websocket.PingMessage, nil, time.Now().Add(stallLimit)) != nil {
				return
			}
		}
	}
}
