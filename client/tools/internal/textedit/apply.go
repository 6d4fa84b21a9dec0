package textedit

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// placed is a hunk, and the lines of the file that it replaces.
type placed struct {
	*hunk
	start, end int
}

// Apply returns the text after the patch. It keeps the text's line ends and byte order mark.
func (f *FilePatch) Apply(ctx context.Context, text string) (string, error) {
	file := splitLines(text)
	var places []placed
	after := 0
	for i, h := range f.hunks {
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
		old := h.oldLines()
		start, err := h.locate(file, old, after)
		if err != nil {
			return "", contract.ErrInvalidArgument.Errorf("hunk %d of %s %s", i+1, cmp.Or(f.From, f.To), err.Message).Suggest(err.Suggestion)
		}
		after = start + len(old)
		places = append(places, placed{h, start, after})
	}
	slices.SortStableFunc(places, func(a, b placed) int { return a.start - b.start })
	for i := 1; i < len(places); i++ {
		if places[i].start < places[i-1].end {
			return "", contract.ErrInvalidArgument.Errorf("two hunks of %s overlap at line %d", f.From, places[i].start+1).Suggest("Make them one hunk.")
		}
	}
	return rewrite(text, places), nil
}

func (h *hunk) oldLines() (old []string) {
	for _, line := range h.lines {
		if line[0] != '+' {
			old = append(old, strings.TrimPrefix(line[1:], byteOrderMark))
		}
	}
	return old
}

// locate returns where old starts in file. after is where the hunk before this one ended.
func (h *hunk) locate(file, old []string, after int) (int, *contract.Error) {
	for _, anchor := range h.anchors {
		found := slices.IndexFunc(file[after:], func(line string) bool { return strings.TrimSpace(line) == anchor })
		if found < 0 {
			found = slices.IndexFunc(file[after:], func(line string) bool { return strings.Contains(line, anchor) })
		}
		if found < 0 {
			return 0, contract.ErrInvalidArgument.Errorf("is to follow the line %q, which is not there", shorten(anchor)).
				Suggest("Keep the hunks in the file's order. " + explainMiss(file, []string{anchor}))
		}
		after += found
	}
	if len(old) == 0 {
		switch {
		case h.numbered:
			return min(h.line, len(file)), nil
		case len(h.anchors) > 0 && !h.atEnd:
			return after + 1, nil
		}
		return len(file), nil
	}

	starts := matches(file, old, func(line string) string { return line })
	if len(starts) == 0 {
		starts = matches(file, old, func(line string) string { return strings.TrimRight(line, " \t") })
	}
	// Without line numbers, a hunk is meant to follow the one before it, if it can.
	if later, _ := slices.BinarySearch(starts, after); !h.numbered && (later < len(starts) || len(h.anchors) > 0) {
		starts = starts[later:]
	}
	switch {
	case len(starts) == 0:
		return 0, contract.ErrInvalidArgument.Errorf("does not match the file").Suggest(explainMiss(file, old))
	case h.atEnd || h.oldBare:
		return starts[len(starts)-1], nil
	case h.numbered:
		distance := func(start int) int { return max(start+1-h.line, h.line-start-1) }
		return slices.MinFunc(starts, func(a, b int) int { return distance(a) - distance(b) }), nil
	case len(starts) == 1 || len(h.anchors) > 0:
		return starts[0], nil
	}
	for i := range starts {
		starts[i]++
	}
	return 0, contract.ErrInvalidArgument.Errorf("matches at the lines %s", listLines(starts)).Suggest("Give it more lines of context.")
}

// matches returns each start of wanted in file. It is Knuth, Morris and Pratt's search, since
// a plain one takes very long on a file whose lines are all alike.
func matches(file, wanted []string, key func(string) string) (starts []int) {
	fallback := make([]int, len(wanted))
	advance := func(matched int, line string) int {
		for matched > 0 && key(wanted[matched]) != key(line) {
			matched = fallback[matched-1]
		}
		if key(wanted[matched]) == key(line) {
			matched++
		}
		return matched
	}
	for i := 1; i < len(wanted); i++ {
		fallback[i] = advance(fallback[i-1], wanted[i])
	}
	matched := 0
	for at, line := range file {
		if matched = advance(matched, line); matched == len(wanted) {
			starts, matched = append(starts, at+1-matched), fallback[matched-1]
		}
	}
	return starts
}

func rewrite(text string, places []placed) string {
	body, marked := strings.CutPrefix(text, byteOrderMark)
	ending := "\n"
	if usesCRLF(body) {
		ending = "\r\n"
	}
	bare := body != "" && !strings.HasSuffix(body, "\n")
	if bare {
		body += ending
	}
	old := slices.Collect(strings.Lines(body))
	var lines []string
	at := 0
	for _, place := range places {
		lines, at = append(lines, old[at:place.start]...), place.start
		for _, line := range place.lines {
			switch line[0] {
			case '+':
				lines = append(lines, line[1:]+ending)
			case ' ':
				lines = append(lines, old[at])
				at++
			case '-':
				at++
			}
		}
		if place.oldBare || place.newBare {
			bare = place.newBare
		}
	}
	if body = strings.Join(append(lines, old[at:]...), ""); bare {
		body = withoutEnding(body)
	}
	if marked && body != "" && !strings.HasPrefix(body, byteOrderMark) {
		body = byteOrderMark + body
	}
	return body
}
