package microvm

import (
	"cmp"
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// maxChangesBytes is more than the paths and the content that a client can ask for.
const maxChangesBytes = 128 << 20

// ListChanges asks the guest, since the host never reads a file system that a guest has written.
func (v *vm) ListChanges(ctx context.Context, request *controlv1.ListChangesRequest) (*controlv1.ListChangesResponse, error) {
	q, l := v.current()
	if q == nil {
		return nil, contract.ErrConflict.Errorf("the sandbox is paused").Suggest("Resume it first.")
	}
	encoded, err := proto.Marshal(request)
	if err != nil {
		return nil, err
	}
	stream, err := l.dial(ctx, vmlink.ToChanges)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	_, _ = stream.Write(encoded) // if either fails, so does the read
	_ = stream.CloseWrite()
	answer, err := io.ReadAll(io.LimitReader(stream, maxChangesBytes))
	listed := &controlv1.ListChangesResponse{}
	switch {
	case err != nil || len(answer) == 0:
		return nil, cmp.Or(ctx.Err(), err, io.ErrUnexpectedEOF)
	case answer[0] == 0:
		return nil, errors.New(printable(string(answer[1:])))
	case countFields(answer[1:]) > request.GetMaxChanges()+1 || proto.Unmarshal(answer[1:], listed) != nil:
		return nil, errors.New("the virtual machine has sent garbage in place of its changes")
	}
	return listed, nil
}

// countFields is asked before decoding, since a message of many empty fields grows a hundredfold.
func countFields(message []byte) (count int64) {
	for len(message) > 0 {
		_, _, length := protowire.ConsumeField(message)
		if length < 0 {
			break
		}
		message, count = message[length:], count+1
	}
	return count
}
