package oversize

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"testing"
	"testing/iotest"
)

// The guard passes a stream unchanged up to the first message that is too long, however it arrives.
func FuzzFrames(f *testing.F) {
	const most = 3
	f.Add([]byte("\x00\x00\x00\x00\x03abc\x00\x00\x00\x00\x00\x01\x00\x00\x00\x04abcd"))
	f.Add([]byte("\x00\x00\x00\x00\x02\xff\xff\x00\x00"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		want, wantErr := stream, error(nil)
		for at := 0; at+5 <= len(stream); {
			size := binary.BigEndian.Uint32(stream[at+1:])
			if size > most {
				want, wantErr = stream[:at+5], errUnread
				break
			}
			at += 5 + int(size)
		}
		for _, source := range []io.Reader{bytes.NewReader(stream), iotest.OneByteReader(bytes.NewReader(stream))} {
			if got, err := io.ReadAll(&frames{ReadCloser: io.NopCloser(source), most: most}); !bytes.Equal(got, want) || !errors.Is(err, wantErr) {
				t.Errorf("got %q, %v", got, err)
			}
		}
	})
}
