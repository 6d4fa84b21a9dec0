package eventrecord_test

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/agent-sandbox-go/abx/client/internal/eventrecord"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// encode returns events with these sequence numbers. 0 is the sandbox's end.
func encode(sequences ...uint64) []byte {
	var encoded bytes.Buffer
	for _, n := range sequences {
		event := &controlv1.Event{Version: control.Version, Sequence: n, Message: strconv.FormatUint(n, 10), Kind: controlv1.EventKind_EVENT_KIND_COMMAND}
		if n == 0 {
			event.Kind = controlv1.EventKind_EVENT_KIND_ENDED
		}
		_, _ = protodelim.MarshalTo(&encoded, event)
	}
	return encoded.Bytes()
}

func TestFollowingGivesEachEventOnceAsTheFileGrowsAndIsReplaced(t *testing.T) {
	dir := t.TempDir()
	path, half := filepath.Join(dir, control.EventsFile), encode(1, 2, 3)
	steps := []func() error{
		func() error { return os.WriteFile(path, half[:len(half)-2], 0o600) },
		func() error { return os.WriteFile(path, encode(1, 2, 3, 4), 0o600) },
		func() error { return os.WriteFile(path+".new", encode(3, 4, 5, 0), 0o600) },
		func() error { return os.Rename(path+".new", path) },
	}
	file := eventrecord.File{
		ID: "0123456789abcdef", Dir: dir,
		DialSupervisor: func(context.Context) (net.Conn, error) { return nil, net.ErrClosed },
		Find: func(context.Context) error { // called before each reading
			step := steps[0]
			steps = steps[1:]
			return step()
		},
	}
	var got []string
	for event, err := range file.Events(t.Context(), true) {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, event.Message)
	}
	if strings.Join(got, " ") != "1 2 3 4 5 0" {
		t.Error(got)
	}
}
