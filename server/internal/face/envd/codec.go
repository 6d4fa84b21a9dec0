package envd

import (
	"encoding/base64"
	"fmt"
	"strconv"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

// jsonCodec is Connect's JSON codec with a short cut for output, which the general
// encoder copies three times and scans for characters that base64 does not have.
// It also encodes a [listing].
type jsonCodec struct{ name string }

func (c jsonCodec) Name() string { return c.name }

func (c jsonCodec) Marshal(message any) ([]byte, error) { return c.MarshalAppend(nil, message) }

func (jsonCodec) MarshalAppend(to []byte, message any) ([]byte, error) {
	if response, ok := message.(interface{ GetEvent() *envdv1.ProcessEvent }); ok {
		if data := response.GetEvent().GetData(); data != nil {
			return appendData(to, data), nil
		}
	}
	if reply, ok := message.(*envdv1.ListDirResponse); ok {
		return appendListing(to, reply)
	}
	typed, ok := message.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a message", message)
	}
	return protojson.MarshalOptions{}.MarshalAppend(to, typed)
}

func (jsonCodec) Unmarshal(data []byte, message any) error {
	typed, ok := message.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is not a message", message)
	}
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, typed)
}

func appendData(to []byte, event *envdv1.ProcessEvent_DataEvent) []byte {
	name, data := "stdout", event.GetStdout()
	switch output := event.GetOutput().(type) {
	case *envdv1.ProcessEvent_DataEvent_Stderr:
		name, data = "stderr", output.Stderr
	case *envdv1.ProcessEvent_DataEvent_Pty:
		name, data = "pty", output.Pty
	}
	to = append(append(append(to, `{"event":{"data":{"`...), name...), `":"`...)
	to = base64.StdEncoding.AppendEncode(to, data)
	if event.GetOffset() != 0 {
		to = strconv.AppendUint(append(to, `","offset":"`...), event.GetOffset(), 10)
	}
	return append(to, `"}}}`...)
}
