package policy

import (
	"strings"
	"unicode/utf8"
)

// Glob reports whether text matches pattern, in which * is any text (slashes
// too), ? is one character, and [abc], [a-c] and [!abc] are classes. Nothing
// escapes, and letter case counts.
func Glob(pattern, text string) bool {
	// Only the last star ever needs to give back, so time stays quadratic at worst.
	starPattern, starText, starred := "", "", false
	for {
		if rest, ok := strings.CutPrefix(pattern, "*"); ok {
			pattern, starPattern, starText, starred = rest, rest, text, true
			continue
		}
		if text == "" {
			return pattern == ""
		}
		r, size := utf8.DecodeRuneInString(text)
		if rest, ok := matchOne(pattern, r); ok {
			pattern, text = rest, text[size:]
			continue
		}
		if !starred {
			return false
		}
		_, size = utf8.DecodeRuneInString(starText)
		starText = starText[size:]
		pattern, text = starPattern, starText
	}
}

// matchOne matches r against the first element of pattern, and returns what follows it.
func matchOne(pattern string, r rune) (rest string, ok bool) {
	if pattern == "" {
		return "", false
	}
	first, size := utf8.DecodeRuneInString(pattern)
	if first == '[' {
		body, negated := strings.CutPrefix(pattern[1:], "!")
		// A bracket that comes first is a member, and an unclosed class is plain text.
		if end := strings.IndexByte(body[min(1, len(body)):], ']'); end >= 0 {
			return body[end+2:], inClass([]rune(body[:end+1]), r) != negated
		}
	}
	return pattern[size:], first == '?' || first == r
}

func inClass(class []rune, r rune) bool {
	for i := 0; i < len(class); i++ {
		low, high := class[i], class[i]
		if i+2 < len(class) && class[i+1] == '-' {
			high = class[i+2]
			i += 2
		}
		if low <= r && r <= high {
			return true
		}
	}
	return false
}

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

func anyGlob(patterns []string, text string) bool {
	for _, pattern := range patterns {
		if Glob(pattern, text) {
			return true
		}
	}
	return false
}
