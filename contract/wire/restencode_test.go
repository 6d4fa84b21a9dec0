package wire_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

type pieces struct {
	bytes.Buffer
	largest int
}

func (p *pieces) Write(piece []byte) (int, error) {
	p.largest = max(p.largest, len(piece))
	return p.Buffer.Write(piece)
}

func TestLongReplyIsWrittenInPieces(t *testing.T) {
	for _, unit := range []string{"\x00", "\x80", "😀", "😀\x80\x80", "✓\xf0\x9f\n"} {
		for shift := range 4 {
			output := []byte("abc"[:shift] + strings.Repeat(unit, 200_000))
			reply := &abxv1.ShellResponse{Stdout: output, Stderr: output[:48<<10]}
			var got pieces
			if err := wire.WriteReply(&got, reply); err != nil || !bytes.Equal(got.Bytes(), wire.AppendReply(nil, reply)) || got.largest > 512<<10 {
				t.Errorf("%q after %d bytes: %v, with a piece of %d bytes", unit, shift, err, got.largest)
			}
		}
	}
}
