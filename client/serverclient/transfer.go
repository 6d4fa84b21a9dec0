package serverclient

import (
	"bytes"
	"context"
	"encoding/base64"
	"io"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

func upload[Out proto.Message](ctx context.Context, c *Client, id contract.EndpointID, request proto.Message, reply Out, content io.Reader) (none Out, err error) {
	x, err := c.begin(ctx, id, request)
	if err != nil {
		return none, err
	}
	defer x.end()
	if content == nil {
		content = bytes.NewReader(request.ProtoReflect().Get(wire.ContentField(request)).Bytes())
	}
	head, tail := wire.RequestEnvelope(request)
	post := x.newRequest(io.MultiReader(bytes.NewReader(head), &base64Reader{call: x, source: content}, bytes.NewReader(tail)))
	// The Python server refuses a body of unknown length.
	if size := remaining(content); size > 0 || size == 0 && isMemory(content) {
		post.ContentLength = int64(len(head)+len(tail)) + (size+2)/3*4
	}
	response, err := x.roundTrip(post)
	if err != nil {
		return none, err
	}
	if err := x.readReply(response, reply); err != nil {
		return none, err
	}
	return reply, nil
}

type memoryReader interface{ Len() int }

// isMemory tells an empty buffer from a file that only claims to be empty, as those in /proc do.
func isMemory(content io.Reader) bool {
	_, ok := content.(memoryReader)
	return ok
}

// remaining returns how many bytes content has left, or -1.
func remaining(content io.Reader) int64 {
	switch content := content.(type) {
	case memoryReader:
		return int64(content.Len())
	case io.Seeker:
		if at, err := content.Seek(0, io.SeekCurrent); err == nil {
			end, endErr := content.Seek(0, io.SeekEnd)
			if _, err := content.Seek(at, io.SeekStart); err == nil && endErr == nil {
				return end - at
			}
		}
	}
	return -1
}

// base64Reader encodes its source as the transport asks for it.
type base64Reader struct {
	call            *call
	source          io.Reader
	plain           []byte // read, but not yet encoded
	buffer, encoded []byte
	err             error
}

func (r *base64Reader) Read(p []byte) (int, error) {
	for len(r.encoded) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.fill()
	}
	n := copy(p, r.encoded)
	r.encoded = r.encoded[n:]
	return n, nil
}

func (r *base64Reader) fill() {
	if r.plain == nil {
		r.plain = make([]byte, 0, 48<<10)
	}
	resume := r.call.pause()
	n, err := r.source.Read(r.plain[len(r.plain):cap(r.plain)])
	resume()
	r.plain = r.plain[:len(r.plain)+n]
	whole := len(r.plain) / 3 * 3
	if err == io.EOF {
		whole, r.err = len(r.plain), io.EOF
	} else if err != nil {
		r.err = contract.AsError(err)
	}
	r.buffer = base64.StdEncoding.AppendEncode(r.buffer[:0], r.plain[:whole])
	r.encoded, r.plain = r.buffer, append(r.plain[:0], r.plain[whole:]...)
}

// pause stops the timeout while the call waits for its caller, and then starts it anew.
func (x *call) pause() (resume func()) {
	x.timer.Stop()
	return func() {
		if x.ctx.Err() == nil {
			x.timer.Reset(x.client.timeout)
		}
	}
}

func download[Out proto.Message](ctx context.Context, c *Client, id contract.EndpointID, request proto.Message, reply Out, content io.Writer) (none Out, err error) {
	x, err := c.begin(ctx, id, request)
	if err != nil {
		return none, err
	}
	defer x.end()
	response, err := x.send(request)
	if err != nil {
		return none, err
	}
	defer response.Body.Close()
	source, err := wire.ReadReplyContent(response.Body, reply)
	if err != nil {
		return none, x.fail(err)
	}
	var kept *bytes.Buffer
	if content == nil {
		kept = &bytes.Buffer{}
		content, source = kept, io.LimitReader(source, maxReply+1)
	}
	if _, err := io.CopyBuffer(callerWriter{x, content}, source, make([]byte, 48<<10)); err != nil {
		return none, x.fail(err)
	}
	if kept != nil {
		if kept.Len() > maxReply {
			return none, x.fail(tooLarge())
		}
		reply.ProtoReflect().Set(wire.ContentField(reply), protoreflect.ValueOfBytes(kept.Bytes()))
	}
	return reply, nil
}

// callerWriter keeps the errors of the caller's writer apart from the connection's.
type callerWriter struct {
	call *call
	to   io.Writer
}

func (w callerWriter) Write(p []byte) (int, error) {
	defer w.call.pause()()
	n, err := w.to.Write(p)
	if err != nil {
		return n, contract.AsError(err)
	}
	return n, nil
}
