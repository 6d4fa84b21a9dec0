package shellstate_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/shellstate"
)

func FuzzFilter(f *testing.F) {
	f.Add("a\xffMAR", "\xff\xffM", uint8(0))
	f.Add("", "\x00\xff", uint8(4))
	f.Fuzz(func(t *testing.T, before, after string, step uint8) {
		const marker = "MARKER"
		want := shellstate.State{Dir: "/a b", Script: "x=\xff"}
		var rest bytes.Buffer
		filter := shellstate.NewFilter(marker, &rest)
		for piece := range slices.Chunk([]byte(before+want.Frames(marker)+after), int(step)+1) {
			if n, err := filter.Write(piece); n != len(piece) || err != nil {
				t.Fatal(n, err)
			}
		}
		got, _ := filter.Finish()
		if !strings.Contains(before+after, marker) && (got == nil || *got != want || rest.String() != before+after) {
			t.Errorf("got %+v and %q", got, rest.String())
		}
	})
}
