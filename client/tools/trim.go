package tools

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/client"
)

const (
	// maxSaved is how much of a stream is kept for a model to look through, and maxSavedFiles how many are.
	maxSaved      = 2 << 20
	maxSavedFiles = 16
	saveTimeout   = 30 * time.Second
)

func newID() string { return strings.ToLower(rand.Text()[:6]) }

// clip keeps the start and the end of long text. omitted counts what was taken out of its middle before.
func clip(text []byte, omitted int64, limit int) string {
	if omitted == 0 && len(text) <= limit {
		return string(text)
	}
	kept := min(len(text), limit)
	head, tail := wholeCharacters(text[:kept/2]), text[len(text)-(kept-kept/2):]
	for range utf8.UTFMax - 1 {
		if len(tail) > 0 && !utf8.RuneStart(tail[0]) {
			tail = tail[1:]
		}
	}
	return fmt.Sprintf("%s\n[... %d bytes cut ...]\n%s", head, omitted+int64(len(text)-len(head)-len(tail)), tail)
}

// wholeCharacters leaves out a last character that is cut short, so that the next page begins with it.
func wholeCharacters(page []byte) []byte {
	for i := len(page) - 1; i >= max(0, len(page)-utf8.UTFMax); i-- {
		if utf8.RuneStart(page[i]) && !utf8.FullRune(page[i:]) {
			return page[:i]
		}
	}
	return page
}

// trim is clip for output that cannot be asked for again. If it cuts, it saves the text in the
// sandbox, and rest says where.
func (s *Set) trim(ctx context.Context, what string, text []byte, omitted int64) (shown, rest string) {
	if shown = clip(text, omitted, s.maxText); omitted == 0 && len(text) <= s.maxText {
		return shown, ""
	}
	// The output of a command that timed out is wanted too.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveTimeout)
	defer cancel()
	file := fmt.Sprintf("/tmp/abx-output-%s-%d.txt", s.id, s.saved.Add(1)%maxSavedFiles)
	switch err := s.sandbox.Files().Write(ctx, file, strings.NewReader(clip(text, omitted, maxSaved)), client.WithMode(0o600)); {
	case err != nil:
		return shown, fmt.Sprintf("The %s was cut, and could not be saved. Ask for less of it at a time.", what)
	case omitted > 0 || len(text) > maxSaved:
		return shown, fmt.Sprintf("The %s was cut. Its first and last %d MiB are in %s. For all of it, send it to a file.", what, maxSaved>>21, file)
	}
	return shown, fmt.Sprintf("The %s was cut. All of it is in %s, which you can view or search.", what, file)
}

// put sets a field to trimmed output.
func (s *Set) put(ctx context.Context, r reply, name string, text []byte, omitted int64) {
	shown, rest := s.trim(ctx, "field "+name, text, omitted)
	r.fields[name] = shown
	r.note(rest)
}
