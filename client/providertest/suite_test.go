package providertest

import (
	"crypto/rand"
	"regexp"
	"testing"
)

// A service that refuses the tag makes no sandbox for the suite, and so none of the checks runs.
func TestTagsAreLabels(t *testing.T) {
	s, label := &suite{run: rand.Text()}, regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]{0,61}[A-Za-z0-9]$`)
	outer := s.tag(t)
	t.Run("a long name, with/é and all sorts of other things in it", func(t *testing.T) {
		if tag := s.tag(t); !label.MatchString(tag) || tag == outer {
			t.Errorf("the tag is %q, and its parent's is %q", tag, outer)
		}
	})
}
