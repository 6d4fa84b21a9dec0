package confine

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// The inside half reads the order in pieces, and stops at its last brace.
func TestFailureArrivesWhateverTheOrdersLength(t *testing.T) {
	for length := range 1200 {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		outside, inside := os.NewFile(uintptr(pair[0]), "link"), os.NewFile(uintptr(pair[1]), "link")
		go func() {
			defer inside.Close()
			if json.NewDecoder(inside).Decode(new(order)) == nil {
				_, _ = inside.WriteString(string(sentFailure) + "the cause")
			}
		}()
		err = new(Sandbox).converse(outside, order{Binary: strings.Repeat("x", length)})
		outside.Close()
		if err == nil || err.Error() != "the cause" {
			t.Fatalf("with %d more bytes: %v", length, err)
		}
	}
}
