// Package typo recognises the mistakes that people make when they type a name or a YAML
// file, so that the readers of policies, templates and settings suggest the same cures.
//
// The wording of a cure is for people, and may change between releases.
package typo

import (
	"strings"
	"unicode"
)

// maxNameBytes bounds the work of comparing a name. No real name is this long.
const maxNameBytes = 200

// Nearest returns the choice that name is most likely a misspelling of, or "" if none is
// close. Letter case, spaces, _ and - do not count. A choice is close if one edit leads to
// it, or one more for each eight of its letters. Swapping two neighbours is one edit.
func Nearest(name string, choices []string) string {
	if len(name) > maxNameBytes {
		return ""
	}
	typed := fold(name)
	nearest, fewest := "", maxNameBytes
	for _, choice := range choices {
		wanted := fold(choice)
		if n := edits(typed, wanted); n <= 1+len(wanted)/8 && n < fewest {
			nearest, fewest = choice, n
		}
	}
	return nearest
}

func fold(name string) []rune {
	return []rune(strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || isInvisible(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name))
}

func isInvisible(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// edits counts the insertions, deletions, replacements and swaps that turn a into b.
func edits(a, b []rune) int {
	// Each row holds the counts from one prefix of a to every prefix of b.
	var beforeLast, last []int
	for i := range len(a) + 1 {
		row := make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = last[j-1]
			default:
				row[j] = 1 + min(last[j-1], last[j], row[j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					row[j] = min(row[j], 1+beforeLast[j-2])
				}
			}
		}
		beforeLast, last = last, row
	}
	return last[len(b)]
}
