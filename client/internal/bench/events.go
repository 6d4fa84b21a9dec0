//go:build linux

package main

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

const (
	processService = "/process.Process/"
	endOfStream    = 2 // the flag of a Connect stream's last frame
)

// codec is one of Connect's two encodings.
type codec struct {
	name      string
	marshal   func(proto.Message) ([]byte, error)
	unmarshal func([]byte, proto.Message) error
	// stdout takes the output from a frame that has some. A general decoder would
	// cost more than the servers do, and hide the difference between them.
	stdout func(frame, scratch []byte) []byte
}

var (
	protobuf = codec{"proto", proto.Marshal, proto.Unmarshal, func(frame, _ []byte) []byte {
		return field(field(field(frame, 1), 2), 1) // event.data.stdout
	}}
	jsonText = codec{"json", protojson.Marshal, protojson.Unmarshal, func(frame, scratch []byte) []byte {
		_, text, _ := bytes.Cut(frame, []byte(`"stdout":"`))
		text, _, _ = bytes.Cut(text, []byte(`"`))
		data, _ := base64.StdEncoding.AppendDecode(scratch[:0], text) // the digest shows a fault
		return data
	}}
)

// field returns a field of a protobuf message that holds bytes or a message, or nil.
func field(message []byte, wanted protowire.Number) []byte {
	for {
		number, _, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil
		}
		if number == wanted {
			value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			return value
		}
		message = message[size:]
	}
}

func (c codec) frame(message proto.Message) []byte {
	encoded, _ := c.marshal(message) // the server refuses an empty one
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(encoded))), encoded...)
}

// events is the reply to Start.
type events struct {
	io.ReadCloser
	codec
	buffer, scratch []byte
}

func (d *daemon) start(c codec, request *envdv1.StartRequest) (*events, error) {
	reply, err := d.send(http.MethodPost, processService+"Start", "application/connect+"+c.name, bytes.NewReader(c.frame(request)))
	return &events{ReadCloser: reply, codec: c}, err
}

// next returns either standard output or another event.
func (e *events) next() ([]byte, *envdv1.ProcessEvent, error) {
	var head [5]byte
	if _, err := io.ReadFull(e, head[:]); err != nil {
		return nil, nil, err
	}
	size := int(binary.BigEndian.Uint32(head[1:]))
	e.buffer = slices.Grow(e.buffer[:0], size)[:size]
	if _, err := io.ReadFull(e, e.buffer); err != nil {
		return nil, nil, err
	}
	if head[0]&endOfStream != 0 {
		return nil, nil, fmt.Errorf("the stream ended with %s", e.buffer)
	}
	if e.scratch = e.stdout(e.buffer, e.scratch); len(e.scratch) > 0 {
		return e.scratch, nil, nil
	}
	var response envdv1.StartResponse
	err := e.unmarshal(e.buffer, &response)
	return nil, response.GetEvent(), err
}

// run demands this output from a program, and success.
func (d *daemon) run(c codec, want digest, argv ...string) error {
	stream, err := d.start(c, &envdv1.StartRequest{Stdin: new(false), Process: &envdv1.ProcessConfig{Cmd: argv[0], Args: argv[1:]}})
	if err != nil {
		return err
	}
	defer stream.Close()
	var got digest
	for {
		stdout, event, err := stream.next()
		if err != nil {
			return err
		}
		_, _ = got.Write(stdout)
		if end := event.GetEnd(); end != nil {
			if !end.GetExited() || end.GetExitCode() != 0 {
				return fmt.Errorf("%s: %s", argv[0], end.GetStatus())
			}
			_, _ = io.Copy(io.Discard, stream) // lets the connection be used again
			return want.expect(got)
		}
	}
}
