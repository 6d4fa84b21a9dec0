package agentsapi

import (
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

const (
	maxLanes = 64
	// stallLimit is how long a client may take no frame.
	stallLimit = time.Minute
)

// socket is a connection on which responses are asked for. Only the reading goroutine uses lanes and unstored.
type socket struct {
	*handlers
	ctx     context.Context
	request *http.Request
	conn    *websocket.Conn
	hangUp  context.CancelFunc

	lanes    map[string]*lane
	unstored []func()
	pumps    sync.WaitGroup
	writing  sync.Mutex
}

// lane is the newest response of a stream_id. The events of a lane's responses do not mix.
type lane struct {
	id     string
	params api.ResponseParams
	sent   chan struct{}
}

func (h *handlers) AgentsResponsesConnect(w http.ResponseWriter, r *http.Request) error {
	var refusal error
	upgrader := websocket.Upgrader{
		// A server with a token admits any page that has it, and one without has checked already.
		CheckOrigin: func(*http.Request) bool { return true },
		Error: func(http.ResponseWriter, *http.Request, int, error) {
			refusal = contract.ErrWebSocketRequired.Errorf("GET %s takes only WebSocket connections", r.URL.Path)
		},
	}
	conn, err := upgrader.Upgrade(w, r, http.Header{localHeader: {"1"}})
	if err != nil {
		return refusal
	}
	s := &socket{handlers: h, request: r, conn: conn, lanes: map[string]*lane{}}
	s.ctx, s.hangUp = context.WithCancel(r.Context())
	context.AfterFunc(s.ctx, func() { conn.Close() })
	conn.SetReadLimit(int64(admission.From(r.Context()).Limit(limits.MaxRequestBytes)))
	s.pumps.Go(s.keepAlive)
	for {
		_, data, err := conn.ReadMessage()
		if err != nil {
			break
		}
		if streamID, err := s.receive(data); err != nil {
			s.send(newErrorEvent(err, streamID))
		}
	}
	s.hangUp()
	s.pumps.Wait()
	for _, forget := range s.unstored {
		forget()
	}
	return nil
}

func (s *socket) keepAlive() {
	defer s.hangUp()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(silence):
			if s.conn.WriteControl(websocket.PingMessage, nil, time.Now().Add(stallLimit)) != nil {
				return
			}
		}
	}
}

func (s *socket) send(frame any) {
	s.writing.Lock()
	defer s.writing.Unlock()
	_ = s.conn.SetWriteDeadline(time.Now().Add(stallLimit)) // The write reports a closed connection.
	if s.conn.WriteJSON(frame) != nil {
		s.hangUp()
	}
}

func (s *socket) receive(data []byte) (streamID string, err error) {
	frame, err := parseObject(data)
	if err != nil {
		return "", err
	}
	var read reading
	if err := read.fit("stream_id", frame["stream_id"], reflect.ValueOf(&streamID).Elem()); err != nil {
		return "", err
	}
	kind := frame["type"]
	delete(frame, "type")
	delete(frame, "stream_id")
	var params api.ResponseParams
	switch kind {
	case "response.create":
		if err = read.body(frame, &params); err == nil {
			err = s.create(streamID, params, func(string) {})
		}
	case "response.steer":
		if err = read.body(frame, &params); err == nil {
			s.steer(params)
		}
	default:
		err = invalid("type", "must be response.create or response.steer")
	}
	return streamID, err
}

// steer queues the input as the next response, since a running turn takes none.
func (s *socket) steer(given api.ResponseParams) {
	steer := object{"previous_response_id": given.PreviousResponseID}
	var err error = contract.ErrObjectNotFound.Errorf("only the newest response of a stream on this connection can be steered")
	for streamID, l := range s.lanes {
		if l.id != given.PreviousResponseID {
			continue
		}
		params := l.params
		params.Input, params.PreviousResponseID = given.Input, l.id
		if err = s.create(streamID, params, func(id string) {
			steer["id"] = strings.Replace(id, "resp_", "steer_", 1)
			s.send(object{"type": "response.steer.accepted", "sequence_number": 0, "steer": steer, "stream_id": streamID})
		}); err == nil {
			return
		}
		break
	}
	steer["input"] = given.Input
	s.send(object{"type": "response.steer.failed", "sequence_number": 0, "steer": steer, "error": newErrorEvent(err, "").Error})
}

// create is admitted as the POST that it amounts to, for as long as its events are sent.
func (s *socket) create(streamID string, params api.ResponseParams, accepted func(id string)) error {
	for id, l := range s.lanes {
		select {
		case <-l.sent:
			if len(s.lanes) >= maxLanes {
				delete(s.lanes, id)
			}
		default:
		}
	}
	ahead := s.lanes[streamID]
	if ahead == nil && len(s.lanes) >= maxLanes {
		return contract.ErrConcurrencyLimited.Errorf("a connection may have %d streams at once", maxLanes)
	}
	call, err := s.gate.Admit(admission.From(s.request.Context()).Identity, contract.EndpointAgentsResponsesCreate, "WS")
	if err != nil {
		return err
	}
	var response *api.Response
	c, err := s.caller(call, s.request)
	if err == nil {
		response, err = c.CreateResponse(&params)
	}
	if err != nil {
		call.Finish(err)
		return err
	}
	accepted(response.ID)
	if !response.Store {
		// It lasts as long as the connection, so that it can be continued.
		s.unstored = append(s.unstored, func() { _, _ = c.DeleteResponse(response.ID) }) // Someone may have done so.
	}
	own := &lane{response.ID, params, make(chan struct{})}
	s.lanes[streamID] = own
	s.pumps.Go(func() {
		defer close(own.sent)
		if ahead != nil {
			<-ahead.sent
		}
		err := s.pump(c, response.ID, streamID)
		if call.Finish(err); err != nil {
			s.send(newErrorEvent(err, streamID))
		}
	})
	return nil
}

func (s *socket) pump(c *agent.Caller, id, streamID string) error {
	stream, err := c.ResponseEvents(id, -1)
	if err != nil {
		return err
	}
	defer stream.Close()
	for {
		events, err := stream.Next(s.ctx)
		if errors.Is(err, io.EOF) || s.ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		for _, event := range events {
			event.StreamID = streamID
			s.send(event)
		}
	}
}
