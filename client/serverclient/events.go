package serverclient

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"mime"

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
	response, err := x.send(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	x.timer.Stop()
	if mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); mediaType != "text/event-stream" {
		return contract.ErrProtocol.Errorf("the reply is not a stream of events")
	}
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(nil, maxEvent)
	var name string
	var data []byte
	complete := false
	for lines.Scan() && len(data) <= maxEvent {
		key, value, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		switch {
		case string(key) == "event":
			name = string(bytes.TrimSpace(value))
		case string(key) == "data":
			data = append(append(data, value...), '\n')
		case len(lines.Bytes()) == 0:
			event := blank.ProtoReflect().New().Interface()
			known, last, err := wire.UnmarshalEvent(name, data, event)
			if err != nil || known && !yield(event) {
				return err
			}
			name, data, complete = "", data[:0], last || complete && !known
		}
	}
	if len(data) > maxEvent || errors.Is(lines.Err(), bufio.ErrTooLong) {
		return contract.ErrProtocol.Errorf("an event is above %d bytes", maxEvent)
	}
	if !complete {
		return cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
	}
	return lines.Err()
}
