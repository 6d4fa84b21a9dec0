// Package textedit changes text as a model asks: by replacing exact text, or by a patch. Where the
// text to change is not there, it says what is, so that the next attempt can succeed.
package textedit

import (
	"fmt"
	"strconv"
	"strings"
)

const byteOrderMark = "\ufeff"

// usesCRLF reports whether every line of a text ends so. Models write LF whatever the file has.
func usesCRLF(text string) bool {
	return strings.Contains(text, "\r\n") && strings.Count(text, "\n") == strings.Count(text, "\r\n")
}

var toCRLF = strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")

func withoutEnding(line string) string {
	return strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
}

func splitLines(text string) (lines []string) {
	for line := range strings.Lines(strings.TrimPrefix(text, byteOrderMark)) {
		lines = append(lines, withoutEnding(line))
	}
	return lines
}

// Numbered returns a line as the view tool shows it.
func Numbered(number int, line string) string { return fmt.Sprintf("%6d\t%s\n", number, line) }

const maxListed = 10

// listLines names the first few of some line numbers.
func listLines(numbers []int) string {
	var words []string
	for _, number := range numbers[:min(len(numbers), maxListed)] {
		words = append(words, strconv.Itoa(number))
	}
	if len(numbers) > maxListed {
		words = append(words, "...")
	}
	return strings.Join(words, ", ")
}
