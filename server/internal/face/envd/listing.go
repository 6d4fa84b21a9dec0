package envd

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/server/internal/memory"
)

// entriesField is the number of ListDirResponse.entries.
const entriesField = 1

// listing builds the reply of ListDir. As messages, entries take five times the memory that they
// do on the wire, so each is encoded at once. The reply carries them as its unknown fields, which
// the protobuf encoder copies out as they are, and which [appendListing] turns into JSON.
type listing struct {
	lease *memory.Lease
	// copies is how many times its encoded size an entry takes until the reply has been sent.
	copies  int64
	count   int64
	encoded []byte
}

func newListing(ctx context.Context, r *http.Request) *listing {
	l := &listing{lease: memory.From(ctx), copies: 3}
	if strings.Contains(strings.ToLower(r.Header.Get("Content-Type")), "json") {
		l.copies = 6
	}
	return l
}

// add waits if the server is short of memory.
func (l *listing) add(ctx context.Context, entry *envdv1.EntryInfo) (err error) {
	size := proto.Size(entry)
	if err := l.lease.Grow(ctx, l.copies*int64(size)); err != nil {
		return err
	}
	l.count++
	l.encoded = protowire.AppendTag(l.encoded, entriesField, protowire.BytesType)
	l.encoded = protowire.AppendVarint(l.encoded, uint64(size))
	l.encoded, err = proto.MarshalOptions{}.MarshalAppend(l.encoded, entry)
	return err
}

func (l *listing) message() *envdv1.ListDirResponse {
	reply := &envdv1.ListDirResponse{}
	reply.ProtoReflect().SetUnknown(l.encoded)
	return reply
}

// appendListing encodes the message of a [listing] as JSON, one entry at a time.
func appendListing(to []byte, reply *envdv1.ListDirResponse) ([]byte, error) {
	encoded := []byte(reply.ProtoReflect().GetUnknown())
	if len(encoded) == 0 {
		return append(to, "{}"...), nil
	}
	const usualGrowth = 3
	to = append(slices.Grow(to, usualGrowth*len(encoded)), `{"entries":[`...)
	var entry envdv1.EntryInfo
	for len(encoded) > 0 {
		_, _, tagSize := protowire.ConsumeTag(encoded)
		value, valueSize := protowire.ConsumeBytes(encoded[tagSize:])
		err := proto.Unmarshal(value, &entry)
		if err != nil {
			return nil, err
		}
		if to, err = (protojson.MarshalOptions{}).MarshalAppend(to, &entry); err != nil {
			return nil, err
		}
		if encoded = encoded[tagSize+valueSize:]; len(encoded) > 0 {
			to = append(to, ',')
		}
	}
	return append(to, "]}"...), nil
}
