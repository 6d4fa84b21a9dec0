package serverclient

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"mime"
	"net/http"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const maxEvent = 16 << 20

// events yields each event, and then an error if the stream did not end as it should.
func events[Out proto.Message](ctx context.Context, c *Client, id contract.EndpointID, request proto.Message, blank Out) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		x, err := c.begin(ctx, id, request)
		if err == nil {
			defer x.end()
			err = x.fail(x.stream(request, blank, func(event proto.Message) bool { return yield(event.(Out), nil) }))
		}
		if err != nil {
			var none Out
			yield(none, err)
		}
	}
}

func (x *call) stream(request, blank proto.Message, yield func(proto.Message) bool) error {
	x.transport = x.client.watchedTransport()
	response, err := x.send(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	complete := false
	for frame, err := range x.frames(response) {
		if err != nil {
			return err
		}
		event := blank.ProtoReflect().New().Interface()
		known, last, err := wire.UnmarshalEvent(frame.name, frame.data, event)
		if err != nil || known && !yield(event) {
			return err
		}
		complete = last || complete && !known
	}
	if !complete {
		return io.ErrUnexpectedEOF
	}
	return nil
}

// frame is a server-sent event. Its data is valid until the next.
type frame struct {
	name, comment string
	data          []byte
}

// frames yields the events of a reply, for as long as they come.
func (x *call) frames(response *http.Response) iter.Seq2[frame, error] {
	return func(yield func(frame, error) bool) {
		x.timer.Stop()
		if mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); mediaType != "text/event-stream" {
			yield(frame{}, contract.ErrProtocol.Errorf("the reply is not a stream of events"))
			return
		}
		lines := bufio.NewScanner(response.Body)
		lines.Buffer(nil, maxEvent)
		var next frame
		for lines.Scan() && len(next.data) <= maxEvent {
			key, value, _ := bytes.Cut(lines.Bytes(), []byte(":"))
			switch {
			case string(key) == "event":
				next.name = string(bytes.TrimSpace(value))
			case string(key) == "data":
				next.data = append(append(next.data, value...), '\n')
			case len(lines.Bytes()) == 0:
				if !yield(next, nil) {
					return
				}
				next = frame{data: next.data[:0]}
			case len(key) == 0:
				next.comment = string(bytes.TrimSpace(value))
			}
		}
		if len(next.data) > maxEvent || errors.Is(lines.Err(), bufio.ErrTooLong) {
			yield(frame{}, contract.ErrProtocol.Errorf("an event is above %d bytes", maxEvent))
		} else if lines.Err() != nil {
			yield(frame{}, lines.Err())
		}
	}
}
