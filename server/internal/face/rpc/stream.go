package rpc

import (
	"context"
	"errors"
	"io"
	"slices"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const pieceSize = 64 << 10

func (p *procedure) stream(ctx context.Context, in proto.Message, stream *connect.ServerStream[envelope]) error {
	if err := wire.Validate(in); err != nil {
		return err
	}
	if p.Download != nil {
		content := &pieceWriter{stream: stream, piece: p.NewReply()}
		out, err := p.Download(ctx, in, content)
		if err != nil {
			return err
		}
		return content.send(out)
	}
	return p.Events(ctx, in, func(event proto.Message) error {
		if m := event.ProtoReflect(); m.WhichOneof(m.Descriptor().Oneofs().Get(0)) == nil {
			return stream.Send(nil) // only the headers
		}
		return stream.Send(&envelope{event})
	})
}

// pieceWriter sends content as messages of pieceSize.
type pieceWriter struct {
	stream  *connect.ServerStream[envelope]
	piece   proto.Message
	pending []byte
}

func (w *pieceWriter) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, pieceSize) {
		if w.pending = append(w.pending, part...); len(w.pending) >= pieceSize {
			if err := w.send(w.piece); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

// send sends message with the pending content.
func (w *pieceWriter) send(message proto.Message) error {
	message.ProtoReflect().Set(wire.ContentField(message), protoreflect.ValueOfBytes(w.pending))
	w.pending = w.pending[:0]
	return w.stream.Send(&envelope{message})
}

func (p *procedure) upload(ctx context.Context, stream *connect.ClientStream[envelope]) (proto.Message, error) {
	in := p.NewRequest()
	if stream.Receive() {
		in = stream.Msg().Message
	} else if err := stream.Err(); err != nil {
		return nil, err
	}
	if err := wire.Validate(in); err != nil {
		return nil, err
	}
	field := wire.ContentField(in)
	return p.Upload(ctx, in, &pieceReader{stream: stream, field: field, unread: in.ProtoReflect().Get(field).Bytes()})
}

// pieceReader reads the content of a stream's messages.
type pieceReader struct {
	stream *connect.ClientStream[envelope]
	field  protoreflect.FieldDescriptor
	unread []byte
}

func (r *pieceReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.stream.Receive() {
			r.unread = r.stream.Msg().ProtoReflect().Get(r.field).Bytes()
			continue
		}
		switch err := r.stream.Err(); {
		case err == nil:
			return 0, io.EOF
		case connect.CodeOf(err) == connect.CodeResourceExhausted:
			return 0, contract.ErrPayloadTooLarge.Errorf("%v", err)
		default:
			return 0, contract.ErrInvalidArgument.Errorf("the content did not arrive whole: %v", err).Suggest("Send it again.")
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (p *procedure) converse(ctx context.Context, stream *connect.BidiStream[envelope, envelope]) error {
	receive := func() (proto.Message, error) {
		in, err := stream.Receive()
		if err != nil {
			return nil, err
		}
		return in.Message, nil
	}
	first, err := receive()
	if errors.Is(err, io.EOF) {
		first = p.NewRequest()
	} else if err != nil {
		return err
	}
	return p.Socket(ctx, first, receive, func(out proto.Message) error { return stream.Send(&envelope{out}) })
}
