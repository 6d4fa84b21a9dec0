package textedit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	// maxCompared and maxShown bound the lines that are looked for, and those that a message quotes.
	maxCompared = 100
	maxShown    = 20
	maxWidth    = 200
	// minLikeness is the share of character pairs from which two lines count as alike.
	minLikeness = 0.5
)

var lineNumber = regexp.MustCompile(`^ *\d+\t`)

// explainMiss says how wanted, which is not in file, differs from the most similar lines that are.
func explainMiss(file, wanted []string) string {
	if len(wanted) > 0 && !slices.ContainsFunc(wanted, func(line string) bool { return !lineNumber.MatchString(line) }) {
		return "Leave out the line numbers, and the tab after each: they are not part of the file."
	}
	start, found := closest(file, wanted[:min(len(wanted), maxCompared)])
	if !found {
		return "Nothing like it is there. Read the file, and copy the text with its exact spaces."
	}
	var advice strings.Builder
	from := start
	for i, line := range wanted {
		at := start + i
		first, last := i == 0, i == len(wanted)-1
		if at < 0 || at >= len(file) || fits(file[at], line, first, last) {
			continue
		}
		if fits(squeeze(file[at]), squeeze(line), first, last) {
			advice.WriteString("The white space differs. ")
		}
		theirs, yours := aroundDifference(file[at], line)
		fmt.Fprintf(&advice, "Line %d is %q, and you gave %q. ", at+1, theirs, yours)
		from = max(start, at-maxShown/2)
		break
	}
	advice.WriteString("The closest text is:\n")
	for at := max(from-1, 0); at < min(len(file), start+len(wanted)+1, from+maxShown); at++ {
		advice.WriteString(Numbered(at+1, shorten(file[at])))
	}
	return strings.TrimSuffix(advice.String(), "\n")
}

// fits reports whether a line has the wanted text, whose first and last lines may be parts of a line.
func fits(line, wanted string, first, last bool) bool {
	switch {
	case first && last:
		return strings.Contains(line, wanted)
	case first:
		return strings.HasSuffix(line, wanted)
	case last:
		return strings.HasPrefix(line, wanted)
	}
	return line == wanted
}

func squeeze(line string) string { return strings.Join(strings.Fields(line), "") }

func shorten(line string) string {
	if len(line) <= maxWidth {
		return line
	}
	return strings.ToValidUTF8(line[:maxWidth], "") + "..."
}

// aroundDifference shortens two long lines to where they first differ.
func aroundDifference(a, b string) (string, string) {
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	if skip := same - maxWidth/2; skip > 0 {
		a, b = "..."+strings.ToValidUTF8(a[skip:], ""), "..."+strings.ToValidUTF8(b[skip:], "")
	}
	return shorten(a), shorten(b)
}

// closest returns where in file wanted fits best. Each line that both have, white space aside,
// votes for a start, by its length. Without any, the most similar single line decides.
func closest(file, wanted []string) (start int, found bool) {
	places, longest := map[string][]int{}, 0
	for i, line := range wanted {
		places[squeeze(line)] = append(places[squeeze(line)], i)
		if len(squeeze(line)) > len(squeeze(wanted[longest])) {
			longest = i
		}
	}
	if delete(places, ""); len(places) == 0 {
		return 0, false
	}
	votes, most := map[int]int{}, 0
	for at, line := range file {
		line = squeeze(line)
		for _, i := range places[line] {
			if votes[at-i] += len(line); votes[at-i] > most {
				start, most = at-i, votes[at-i]
			}
		}
	}
	// A lone brace is everywhere, and says nothing.
	if most > min(3, len(squeeze(wanted[longest]))-1) {
		return start, true
	}
	sought := squeeze(wanted[longest])
	pairs, best := map[string]bool{}, minLikeness
	for i := range len(sought) - 1 {
		pairs[sought[i:i+2]] = true
	}
	for at, line := range file {
		if score := likeness(squeeze(line), sought, pairs); score > best {
			start, best, found = at-longest, score, true
		}
	}
	return start, found
}

func likeness(line, sought string, pairs map[string]bool) float64 {
	if strings.Contains(line, sought) {
		return 1
	}
	shared := 0
	for i := range len(line) - 1 {
		if pairs[line[i:i+2]] {
			shared++
		}
	}
	return float64(2*min(shared, len(sought))) / float64(len(line)+len(sought))
}
