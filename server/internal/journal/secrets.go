package journal

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/agent-sandbox-go/abx/server/internal/scrub"
)

const (
	// maxScannedBytes is how much of a text is searched for secrets. It is more than is kept,
	// so that a secret is known as one even where the cut falls inside it.
	maxScannedBytes = 2 * maxTextBytes
	// maxSecrets bounds the values that are learned from variables. The oldest are forgotten.
	maxSecrets = 128
)

// secretWords are in the names of variables, flags and headers that hold secrets.
var secretWords = []string{"token", "secret", "key", "passw", "credential", "authorization"}

func mentionsSecret(text string) bool {
	lower := strings.ToLower(text)
	return slices.ContainsFunc(secretWords, func(word string) bool { return strings.Contains(lower, word) })
}

// secretValue finds a value by what stands before it, which is its first group.
var secretValue = sync.OnceValue(func() *regexp.Regexp {
	const (
		// A bare "key" is mostly an argument of sort, so it needs a prefix.
		name  = `(?:token|secret|(?:api|[_-])key|passw(?:or)?d|credentials?)`
		value = `(?:"[^"]*"?|'[^']*'?|[^\s"'&;,)]+)`
	)
	return regexp.MustCompile(`(?i)(` + name + `["']?\s*[=:]\s*|--[\w-]*` + name + `\s+|authorization["']?:\s*["']?(?:\w+ +)?)` + value)
})

var urlPassword = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(://[^\s/:@]*:)[^\s/]+@`) })

// secrets are the values to mask. They are replaced, never changed.
type secrets struct {
	given, learned []string
	scrubber       func() *scrub.Scrubber
}

func newSecrets(given []string, learned ...string) *secrets {
	return &secrets{given, learned, sync.OnceValue(func() *scrub.Scrubber { return scrub.New(true, slices.Concat(given, learned)...) })}
}

func (s *secrets) with(given []string) *secrets {
	return newSecrets(slices.Concat(s.given, given), s.learned...)
}

// HideVariables masks, in later entries, the values of the variables whose names suggest a secret.
func (j *Journal) HideVariables(env map[string]string) {
	if j == nil {
		return
	}
	for name, value := range env {
		if !mentionsSecret(name) {
			continue
		}
		value = value[:min(len(value), maxScannedBytes)]
		j.mu.Lock()
		if learned := j.secrets.learned; !slices.Contains(learned, value) {
			j.secrets = newSecrets(j.secrets.given, slices.Concat(learned[max(0, len(learned)+1-maxSecrets):], []string{strings.Clone(value)})...)
		}
		j.mu.Unlock()
	}
}

// clean makes a caller's text fit to keep.
func (j *Journal) clean(text string) string {
	j.mu.Lock()
	secrets := j.secrets
	j.mu.Unlock()
	text = secrets.scrubber().Text(text[:min(len(text), maxScannedBytes)])
	// The patterns are slow, and few texts need them.
	if mentionsSecret(text) {
		text = secretValue().ReplaceAllString(text, "${1}"+scrub.Mask)
	}
	if strings.Contains(text, "://") {
		text = urlPassword().ReplaceAllString(text, "${1}"+scrub.Mask+"@")
	}
	return shorten(text, maxTextBytes)
}
