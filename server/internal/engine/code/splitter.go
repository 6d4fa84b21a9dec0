package code

import (
	"bytes"
	"unicode/utf8"
)

// splitter finds the markers in one of a kernel's output streams.
type splitter struct {
	marker []byte
	held   []byte // the start of a marker or of a character, whose rest has yet to come
}

// feed passes data on in order: to text, in pieces that split no character, and to mark.
func (s *splitter) feed(data []byte, text func([]byte), mark func()) {
	if len(s.held) > 0 {
		data, s.held = append(s.held, data...), nil
	}
	for {
		before, after, found := bytes.Cut(data, s.marker)
		if !found {
			whole := len(data) - s.unfinished(data)
			before, s.held = data[:whole], bytes.Clone(data[whole:])
		}
		if len(before) > 0 {
			text(before)
		}
		if !found {
			return
		}
		mark()
		data = after
	}
}

// flush passes on what is held, at the end of the stream.
func (s *splitter) flush(text func([]byte)) {
	if len(s.held) > 0 {
		text(s.held)
		s.held = nil
	}
}

// unfinished returns how many bytes at the end of data begin a marker or a character.
func (s *splitter) unfinished(data []byte) int {
	for n := 1; n < len(s.marker) && n <= len(data); n++ {
		if tail := data[len(data)-n:]; bytes.HasPrefix(s.marker, tail) || !utf8.FullRune(tail) {
			return n
		}
	}
	return 0
}
