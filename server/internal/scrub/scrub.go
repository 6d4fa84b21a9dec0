// Package scrub masks secrets in text before it is stored.
package scrub

import (
	"cmp"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
)

// MaxToken is the length, in bytes, of the longest token that is recognized by its shape.
const MaxToken = 8192

// Mask stands in place of a secret.
const Mask = "[redacted]"

const (
	// minSecret keeps a value such as "1" from being masked wherever it occurs.
	minSecret = 6
	// minStump is the shortest beginning of a secret that is masked where a text breaks off.
	minStump = 8
	// minTokenBody is how much must follow the prefix of a token that is known by its shape.
	minTokenBody = 16
)

var tokenPrefixes = []string{"sk-", "ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "Bearer "}

// Scrubber masks secrets in text. It is safe for concurrent use.
type Scrubber struct {
	// forms are the secrets as they are and escaped, by first byte, longest first.
	forms [256][]string
	// shapes also masks what looks like a token.
	shapes bool
}

// New returns a Scrubber for these secrets. With shapes, it also masks anything that looks like an API token.
func New(shapes bool, secrets ...string) *Scrubber {
	s := &Scrubber{shapes: shapes}
	for _, secret := range secrets {
		if len(secret) < minSecret {
			continue
		}
		var plain strings.Builder
		encoder := json.NewEncoder(&plain)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(secret) // A string always encodes.
		strict, _ := json.Marshal(secret)
		quoted := plain.String()[1 : plain.Len()-2]
		for _, form := range []string{
			secret, url.QueryEscape(secret), url.PathEscape(secret), quoted, strings.ReplaceAll(quoted, "/", `\/`), string(strict[1 : len(strict)-1]),
		} {
			s.forms[form[0]] = append(s.forms[form[0]], form)
		}
	}
	for i, forms := range s.forms {
		slices.SortFunc(forms, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
		s.forms[i] = slices.Compact(forms)
	}
	return s
}

func isWordByte(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '_' || c == '-'
}

// match returns the length of the secret that text begins with, or 0. undecided means that more
// text could change the answer. before is the byte that precedes text, and last says that no more will come.
func (s *Scrubber) match(before byte, text string, last bool) (length int, undecided bool) {
	for _, form := range s.forms[text[0]] {
		if strings.HasPrefix(text, form) {
			length = len(form)
			break
		}
		if strings.HasPrefix(form, text) {
			if !last {
				return 0, true
			}
			if len(text) >= minStump {
				return len(text), false
			}
		}
	}
	if !s.shapes || isWordByte(before) {
		return length, false
	}
	for _, prefix := range tokenPrefixes {
		if !last && strings.HasPrefix(prefix, text) {
			return 0, true
		}
		if !strings.HasPrefix(text, prefix) {
			continue
		}
		end := len(prefix)
		bearer := strings.HasSuffix(prefix, " ")
		for end < min(len(text), MaxToken) && (isWordByte(text[end]) || bearer && strings.IndexByte(".~+/=", text[end]) >= 0) {
			end++
		}
		if end == len(text) && !last {
			return 0, true
		}
		// A known secret may go on where the shape ends, and must not be cut in two.
		for at := 1; at < end && end-len(prefix) >= minTokenBody; at++ {
			inner, undecided := s.match('_', text[at:], last)
			if undecided {
				return 0, true
			}
			length = max(length, end, at+inner)
		}
	}
	return length, false
}

// Text masks a whole text.
func (s *Scrubber) Text(text string) string { return s.Stream().Next(text, true) }

// Stream starts masking a text that arrives in pieces.
func (s *Scrubber) Stream() *Stream { return &Stream{scrubber: s} }

// Stream masks a text that comes in pieces, as if it came whole.
type Stream struct {
	scrubber *Scrubber
	before   byte
	held     string
}

// Next returns what is safe to show now. Unless the piece is the last, it holds back
// an end that may be the start of a secret.
func (s *Stream) Next(piece string, last bool) string {
	text := s.held + piece
	var safe strings.Builder
	copied, at := 0, 0
	for at < len(text) {
		length, undecided := s.scrubber.match(s.before, text[at:], last)
		if undecided {
			break
		}
		if length > 0 {
			safe.WriteString(text[copied:at])
			safe.WriteString(Mask)
			copied = at + length
		}
		at += max(length, 1)
		s.before = text[at-1]
	}
	s.held = text[at:]
	if copied == 0 {
		return text[:at]
	}
	return safe.String() + text[copied:at]
}
