package events

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// maxSparedBytes is how much of the supervisor's own events is spared when the rest of their age
// is dropped, so that a server cannot hide its refused connections behind a flood of reports.
const maxSparedBytes = 256 << 10

// dropOlderHalf replaces a record with its newer half, followed by next.
func dropOlderHalf(path string, next []byte) error {
	old, err := os.Open(path)
	if err != nil {
		return err
	}
	defer old.Close()
	rest := bufio.NewReader(old)
	head, err := skipOlderHalf(rest)
	if err != nil {
		return err
	}

	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	// The writer keeps its first error for Flush.
	out := bufio.NewWriter(file)
	for _, event := range head {
		_, _ = protodelim.MarshalTo(out, event)
	}
	_, copyErr := io.Copy(out, rest)
	_, _ = out.Write(next)
	if err := errors.Join(copyErr, out.Flush(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// skipOlderHalf returns what is to stand for the events that it has read: those that are
// spared, and a gap.
func skipOlderHalf(record *bufio.Reader) (head []*controlv1.Event, err error) {
	gap := newEvent(controlv1.EventKind_EVENT_KIND_GAP, fmt.Sprintf("earlier events were dropped, since the record holds %d MiB", maxBytes>>20))
	for skipped, spared := 0, 0; skipped < maxBytes/2; {
		event := &controlv1.Event{}
		if err := protodelim.UnmarshalFrom(record, event); err != nil {
			return nil, err
		}
		size := proto.Size(event)
		skipped += size
		gap.Time, gap.Sequence = event.GetTime(), event.GetSequence()
		if kind := event.GetKind(); kind != controlv1.EventKind_EVENT_KIND_CREATED && kind != controlv1.EventKind_EVENT_KIND_REFUSED {
			continue
		}
		// The earliest are spared, since a flood of refusals cannot displace those.
		if spared += size; spared <= maxSparedBytes {
			head = append(head, event)
		}
	}
	return append(head, gap), nil
}
