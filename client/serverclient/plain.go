package serverclient

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// members returns a request as a JSON object.
func members(request any) (map[string]json.RawMessage, error) {
	var fields map[string]json.RawMessage
	encoded, err := json.Marshal(request)
	if err == nil {
		err = json.Unmarshal(encoded, &fields)
	}
	if err != nil {
		return nil, contract.ErrInvalidArgument.Errorf("the request is not JSON: %w", err)
	}
	if fields == nil {
		fields = map[string]json.RawMessage{}
	}
	return fields, nil
}

// toQuery writes the pairs of a map as name[key]=value.
func toQuery(fields map[string]json.RawMessage) url.Values {
	query := url.Values{}
	for name, value := range fields {
		var pairs map[string]string
		if json.Unmarshal(value, &pairs) != nil {
			text := string(value)
			_ = json.Unmarshal(value, &text) // A number stays as it is written.
			query.Set(name, text)
		}
		for key, text := range pairs {
			query.Set(name+"["+key+"]", text)
		}
	}
	return query
}

// replyForm says whether a plain call's reply is a stream of events.
type replyForm int

const (
	wholeReply replyForm = iota
	eventsAlways
	eventsIfAsked // the request must ask for them
)

// sendPlain makes a call whose bodies are plain JSON, and gives its reply to read.
func (c *Client) sendPlain(ctx context.Context, id contract.EndpointID, request any, form replyForm, ids []string, read func(*call, *http.Response) error) error {
	askForStream := form == eventsIfAsked
	endpoint, _ := contract.LookupEndpoint(id)
	segments := strings.Split(endpoint.Path, "/")
	for i, segment := range segments {
		if strings.HasPrefix(segment, "{") {
			segments[i], ids = url.PathEscape(ids[0]), ids[1:]
		}
	}
	fields, err := members(request)
	if err != nil {
		return err
	}
	if askForStream {
		fields["stream"] = json.RawMessage("true")
	}
	var query url.Values
	var body io.Reader
	if wire.HasBody(endpoint.Method) {
		encoded, _ := json.Marshal(fields) // It was JSON a moment ago.
		body = bytes.NewReader(encoded)
	} else {
		query = toQuery(fields)
	}
	timeout := c.timeout
	if params, ok := request.(*agents.ResponseParams); id == contract.EndpointAgentsResponsesCompact || ok && params != nil && !params.Background && !askForStream {
		timeout = MaxTimeout // The server limits the turn.
	}
	x, err := c.beginAt(ctx, endpoint, strings.Join(segments, "/"), query, timeout)
	if err != nil {
		return err
	}
	defer x.end()
	if form != wholeReply {
		x.transport = c.watchedTransport()
	}
	message := x.newRequest(body)
	if params := reflect.Indirect(reflect.ValueOf(request)); params.IsValid() {
		if key := params.FieldByName("IdempotencyKey"); key.IsValid() && key.String() != "" {
			if strings.ContainsFunc(key.String(), isControl) {
				return contract.ErrInvalidArgument.Errorf("the idempotency key holds a control character")
			}
			message.Header.Set("Idempotency-Key", key.String())
		}
	}
	response, err := x.roundTrip(message)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return x.fail(read(x, response))
}

func plainCall(ctx context.Context, c *Client, id contract.EndpointID, request any, ids ...string) error {
	return c.sendPlain(ctx, id, request, wholeReply, ids, func(*call, *http.Response) error { return nil })
}

func plainReply[Out any](ctx context.Context, c *Client, id contract.EndpointID, request any, ids ...string) (reply *Out, err error) {
	err = c.sendPlain(ctx, id, request, wholeReply, ids, func(_ *call, response *http.Response) error {
		body, err := readWhole(response.Body)
		if err == nil {
			reply, err = decodePlain[Out](body)
		}
		return err
	})
	return reply, err
}

func decodePlain[Out any](data []byte) (*Out, error) {
	out := new(Out)
	if err := json.Unmarshal(data, out); err != nil {
		return nil, contract.ErrProtocol.Errorf("the reply is not the JSON that was expected: %v", err)
	}
	return out, nil
}

func plainContent(ctx context.Context, c *Client, id contract.EndpointID, request any, content io.Writer, ids ...string) error {
	return c.sendPlain(ctx, id, request, wholeReply, ids, func(x *call, response *http.Response) error {
		for buffer := make([]byte, 64<<10); ; {
			x.timer.Reset(c.timeout)
			n, err := response.Body.Read(buffer)
			x.timer.Stop()
			if _, err := content.Write(buffer[:n]); err != nil {
				return contract.AsError(fmt.Errorf("writing the content: %w", err))
			}
			if err == io.EOF {
				return nil
			} else if err != nil {
				return err
			}
		}
	})
}

// decodeEvent turns an event that reports an error into that error.
func decodeEvent[Out any](id contract.EndpointID, data []byte) (*Out, agents.EventType, error) {
	head, err := decodePlain[struct {
		Type   agents.EventType
		Status json.RawMessage
	}](data)
	if err != nil {
		return nil, "", err
	}
	if head.Type == "error" {
		var status int
		_ = json.Unmarshal(head.Status, &status) // Without one, the error's kind gives it.
		return nil, head.Type, wire.UnmarshalError(id, status, data)
	}
	event, err := decodePlain[Out](data)
	return event, head.Type, err
}

// plainEvents yields each event, and then an error if the stream did not end as it should.
func plainEvents[Out any](ctx context.Context, c *Client, id contract.EndpointID, request any, askForStream bool, ids ...string) iter.Seq2[*Out, error] {
	form := eventsAlways
	if askForStream {
		form = eventsIfAsked
	}
	return func(yield func(*Out, error) bool) {
		err := c.sendPlain(ctx, id, request, form, ids, func(x *call, response *http.Response) error {
			complete := false
			for frame, err := range x.frames(response) {
				if err != nil || frame.comment == wire.AgentsStreamEnd {
					return err
				}
				if len(frame.data) == 0 {
					continue
				}
				event, kind, err := decodeEvent[Out](id, frame.data)
				if err != nil || !yield(event, nil) {
					return err
				}
				complete = slices.Contains(lastEvents, kind)
			}
			if !complete {
				return io.ErrUnexpectedEOF
			}
			return nil
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// lastEvents end a stream of the Python server, which does not say that it has ended.
var lastEvents = []agents.EventType{agents.SessionIdle, agents.ResponseCompleted, agents.ResponseFailed, agents.ResponseIncomplete}

func agentsSocket(ctx context.Context, c *Client, id contract.EndpointID, _ any) (*Socket[*agents.ResponseParams, *agents.ResponseEvent], error) {
	endpoint, _ := contract.LookupEndpoint(id)
	x, err := c.beginAt(ctx, endpoint, endpoint.Path, nil, c.timeout)
	if err != nil {
		return nil, err
	}
	return openSocket(x, func(params *agents.ResponseParams) []byte {
		frame, _ := json.Marshal(struct { // These types always encode.
			Type string `json:"type"`
			*agents.ResponseParams
		}{"response.create", params})
		return frame
	}, func(frame []byte) (*agents.ResponseEvent, error) {
		event, _, err := decodeEvent[agents.ResponseEvent](id, frame)
		return event, err
	})
}
