package scrub

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestScrubber(t *testing.T) {
	body := strings.Repeat("a1", 10)
	s := New(true, "short", `se/cret "x"`, "long-secret-value", "long-secret", body+"!tail")
	for text, want := range map[string]string{
		`a se/cret "x", se%2Fcret+%22x%22, se\/cret \"x\".`: "a [redacted], [redacted], [redacted].",
		"long-secret-value long-secret, short":              "[redacted] [redacted], short",
		"cut off at long-secr":                              "cut off at [redacted]",
		"key=sk-" + body + " (ghp_" + body + ")":            "key=[redacted] ([redacted])",
		"Bearer " + body + ".b=, next":                      "[redacted], next",
		"Bearer " + body + "!tail.":                         "[redacted].",
		"task-" + body + " sk-learn, Bearer of news":        "task-" + body + " sk-learn, Bearer of news",
	} {
		if got := s.Text(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func FuzzScrubbingInPiecesIsTheSame(f *testing.F) {
	for seed := range uint64(50) {
		f.Add("xabcabcabd sk-"+strings.Repeat("b", 16)+"abcabd! Bearer abcabd, é sk", "abcabd", seed)
	}
	f.Fuzz(func(t *testing.T, text, secret string, seed uint64) {
		s := New(true, secret)
		random := rand.New(rand.NewPCG(seed, 0))
		stream := s.Stream()
		pieced := ""
		for rest := text; rest != ""; {
			n := 1 + random.IntN(min(len(rest), 7))
			pieced = pieced + stream.Next(rest[:n], false)
			rest = rest[n:]
		}
		whole := s.Text(text)
		pieced += stream.Next("", true)
		if pieced != whole {
			t.Errorf("in pieces it is %q, and whole %q", pieced, whole)
		}
		for between := range strings.SplitSeq(whole, Mask) {
			if len(secret) >= minSecret && strings.Contains(between, secret) {
				t.Errorf("%q has the secret", whole)
			}
		}
	})
}
