package code

import (
	"bytes"
	"slices"
	"testing"
	"unicode/utf8"
)

func FuzzSplitter(f *testing.F) {
	f.Add([]byte("a✓\xffMARK😀\xffMAR\xffMARK\xffMARK\xe2\x9c"), uint8(0))
	f.Add([]byte("✓✓✓\xffMARK😀😀"), uint8(1))
	f.Fuzz(func(t *testing.T, stream []byte, size uint8) {
		s := splitter{marker: []byte("\xffMARK")}
		want, got := bytes.Split(stream, s.marker), [][]byte{nil}
		text := func(piece []byte) {
			i := len(got) - 1
			if got[i] = append(got[i], piece...); utf8.Valid(want[i]) && !utf8.Valid(piece) {
				t.Errorf("%q splits a character", piece)
			}
		}
		for chunk := range slices.Chunk(stream, int(size)+1) {
			s.feed(chunk, text, func() { got = append(got, nil) })
		}
		s.flush(text)
		if !slices.EqualFunc(got, want, bytes.Equal) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
