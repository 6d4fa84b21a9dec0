package conformance

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/gorilla/websocket"
)

// events calls an endpoint that answers with server-sent events. Each call of the result
// gives {event, data}, with id if there is one, and nil at the end.
func (p *probe) events(id string, args object) (next func() any) {
	return p.eventsOf(id, p.request(id, args))
}

func (p *probe) eventsOf(id string, request *http.Request) (next func() any) {
	r := p.open(id, request).has(http.StatusOK, "text/event-stream")
	lines := bufio.NewReader(io.LimitReader(r.response.Body, maxReplyBytes))
	return func() any {
		event := object{}
		for {
			line, err := lines.ReadString('\n')
			if errors.Is(err, io.EOF) && line == "" && len(event) == 0 {
				return nil
			}
			p.check(r.what+": reading an event", err)
			switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); {
			case field == "event" || field == "id":
				event[field] = value
			case field == "data":
				event["data"], err = decode([]byte(value))
				p.check(r.what+": an event's data is no JSON", err)
			case line == "\n" && len(event) > 0:
				return event
			}
		}
	}
}

func event(name string, data object) object { return object{"event": name, "data": data} }

func drain(next func() any) list {
	all := list{}
	for item := next(); item != nil; item = next() {
		all = append(all, item)
	}
	return all
}

// envelope frames a message for Connect streams and for gRPC.
func envelope(message []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
}

// unary makes a Connect call in JSON, which amounts to the endpoint id.
func (p *probe) unary(id, procedure string, message object) *reply {
	return p.send(id, p.raw(http.MethodPost, procedure, bytes.NewReader(encode(message))))
}

// stream makes a streaming Connect call in JSON. Each call of next gives a message, then
// {trailer}, and then nil. cut drops the connection.
func (p *probe) stream(id, procedure string, messages ...object) (next func() any, cut func()) {
	var body []byte
	for _, message := range messages {
		body = append(body, envelope(encode(message))...)
	}
	request := p.raw(http.MethodPost, procedure, bytes.NewReader(body))
	request.Header.Set("Content-Type", "application/connect+json")
	r := p.open(id, request).has(http.StatusOK, "application/connect+json")
	frames, ended := io.LimitReader(r.response.Body, maxReplyBytes), false
	return func() any {
		if ended {
			return nil
		}
		var head [5]byte
		_, err := io.ReadFull(frames, head[:])
		p.check(r.what+": reading a message", err)
		data, err := io.ReadAll(io.LimitReader(frames, int64(binary.BigEndian.Uint32(head[1:]))))
		p.check(r.what+": reading a message", err)
		message, err := decode(data)
		p.check(r.what+": a message is no JSON", err)
		if ended = head[0]&2 != 0; !ended {
			return message
		}
		code := member[string](message, "error", "code")
		if (code == "permission_denied" || code == "resource_exhausted") && p.discovered.Endpoints[id].restricted() {
			p.skip("the policy of %s refuses this case: %s", id, excerpt(data))
		}
		return object{"trailer": message}
	}, func() { r.response.Body.Close() }
}

var cleanEnd = object{"trailer": object{"error": absent}}

// socket is a WebSocket.
type socket struct {
	*probe
	conn *websocket.Conn
	what string
}

func (p *probe) dial(query string, header http.Header) socket {
	return p.dialAt("pty_connect", p.terminalBase, query, header)
}

func (p *probe) dialAt(id string, base *url.URL, query string, header http.Header) socket {
	p.called[id] = true
	what := "WS " + routes[id].path
	dialer := websocket.Dialer{NetDialContext: p.transport.DialContext, Proxy: p.transport.Proxy}
	conn, _, err := dialer.DialContext(p.ctx, "ws"+strings.TrimPrefix(address(base, routes[id].path, query), "http"), header)
	p.check(what, withoutURL(err))
	conn.SetReadLimit(maxReplyBytes)
	context.AfterFunc(p.ctx, func() { conn.Close() })
	return socket{p, conn, what}
}

func (s socket) write(frame object) {
	s.check(s.what+": sending", s.conn.WriteMessage(websocket.TextMessage, encode(frame)))
}

func (s socket) frame(awaited string) any {
	messageType, data, err := s.conn.ReadMessage()
	s.check(s.what+": waiting for "+awaited, err)
	frame, err := decode(data)
	if err != nil || messageType != websocket.TextMessage {
		s.fail("%s: a frame is no JSON text: %s", s.what, excerpt(data))
	}
	return frame
}

// await reads output until it holds part, and returns the last frame.
func (s socket) await(part string) (last any) {
	for tail := ""; !strings.Contains(tail, part); {
		last = s.frame("the output " + part)
		s.expect(s.what, last, object{"type": "output", "data": text})
		tail = tail[max(0, len(tail)-len(part)):] + member[string](last, "data")
	}
	return last
}

func (s socket) closes(code int) {
	if _, _, err := s.conn.ReadMessage(); !websocket.IsCloseError(err, code) {
		s.fail("%s: got %v, want close code %d", s.what, err, code)
	}
}
