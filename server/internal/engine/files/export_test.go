package files

import "testing"

// OpenStepwise makes the package act as it does without openat2.
func OpenStepwise(t *testing.T, on bool) {
	was := noOpenat2.Swap(on)
	t.Cleanup(func() { noOpenat2.Store(was) })
}

var UsualSwapName = usualSwapName
