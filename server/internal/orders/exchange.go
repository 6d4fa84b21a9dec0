package orders

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/handshake"
)

// Give sends a launch description and waits for the outcome. If the other side has died,
// the outcome is empty: it is not ready, and names no error.
func Give(link *os.File, description proto.Message) (*controlv1.Outcome, error) {
	encoded, err := proto.Marshal(description)
	if err != nil {
		return nil, err
	}
	// A failure of any of these three means that the other side has died.
	_, _ = link.Write(encoded)
	_ = unix.Shutdown(int(link.Fd()), unix.SHUT_WR)
	outcome := &controlv1.Outcome{}
	_ = Read(link, outcome)
	return outcome, nil
}

// Read decodes all that r holds into message.
func Read(r io.Reader, message proto.Message) error {
	encoded, err := io.ReadAll(io.LimitReader(r, handshake.MaxMessageBytes))
	if err != nil {
		return err
	}
	if len(encoded) == handshake.MaxMessageBytes {
		return errors.New("it is too large")
	}
	return proto.Unmarshal(encoded, message)
}

// Answer sends the outcome of a start and closes the link. It reports whether anyone was
// still there to hear it.
func Answer(link *os.File, outcome *controlv1.Outcome) bool {
	defer link.Close()
	encoded, err := proto.Marshal(outcome)
	if err != nil {
		return false
	}
	_, err = link.Write(encoded)
	return err == nil
}
