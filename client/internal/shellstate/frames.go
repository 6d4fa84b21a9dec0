package shellstate

import (
	"bytes"
	"io"
)

// A frame is the byte 0xFF, the marker, one of these kinds, a payload and a NUL. Each is short enough
// for one atomic write to a pipe, so a background job's output can come between frames, but not into one.
const (
	kindScript = 's' // a piece of State.Script
	kindEnd    = 'e' // State.Dir; the state is complete
)

// MaxBytes bounds a state.
const MaxBytes = 4 << 20

// Frames returns what a shell writes to report a state.
func (s State) Frames(marker string) string {
	start := "\xff" + marker
	return start + string(kindScript) + s.Script + "\x00" + start + string(kindEnd) + s.Dir + "\x00"
}

// Filter takes the frames out of a shell's standard error, and passes the rest on.
type Filter struct {
	rest    io.Writer
	start   []byte
	held    []byte // what may be the beginning of start
	inFrame bool
	frame   []byte
	script  []byte
	size    int
	state   *State
}

// NewFilter returns a filter for the frames with this marker.
func NewFilter(marker string, rest io.Writer) *Filter {
	return &Filter{rest: rest, start: []byte("\xff" + marker)}
}

// Write fails only if the writer of the rest does.
func (f *Filter) Write(p []byte) (int, error) {
	data := p
	if len(f.held) > 0 {
		data, f.held = append(f.held, p...), nil
	}
	for len(data) > 0 {
		if f.inFrame {
			data = f.readFrame(data)
			continue
		}
		var output []byte
		if output, data, f.inFrame = bytes.Cut(data, f.start); !f.inFrame {
			if last := bytes.LastIndexByte(output, f.start[0]); last >= 0 && bytes.HasPrefix(f.start, output[last:]) {
				output, f.held = output[:last], bytes.Clone(output[last:])
			}
		}
		if _, err := f.rest.Write(output); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (f *Filter) readFrame(data []byte) (after []byte) {
	piece, after, ended := bytes.Cut(data, []byte{0})
	if f.size += len(piece); !f.TooLarge() {
		f.frame = append(f.frame, piece...)
	}
	if !ended {
		return nil
	}
	if len(f.frame) > 0 && !f.TooLarge() {
		switch payload := f.frame[1:]; f.frame[0] {
		case kindScript:
			f.script = append(f.script, payload...)
		case kindEnd:
			f.state = &State{Dir: string(payload), Script: string(f.script)}
		}
	}
	f.inFrame, f.frame = false, f.frame[:0]
	return after
}

// TooLarge reports whether the frames were more than [MaxBytes].
func (f *Filter) TooLarge() bool { return f.size > MaxBytes }

// Finish passes on what was held back, and returns the state, or nil if no whole one came.
func (f *Filter) Finish() (*State, error) {
	_, err := f.rest.Write(f.held)
	return f.state, err
}
