package main

import (
	"slices"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
)

func TestDiff(t *testing.T) {
	t.Parallel()
	id := newSandbox(t)
	if got := abx(t, "diff", id, "--json"); got != "[]" {
		t.Errorf("a new sandbox has %s", got)
	}
	abx(t, "exec", id, "--", "mkdir d; echo hi >d/f; touch /tmp/x")
	if got := abx(t, "diff", id); got != "A  /home/user/d/\nA  /home/user/d/f\nA  /tmp/x" {
		t.Errorf("got %q", got)
	}
	contains(t, abx(t, "diff", id, "-p", "d"), "+++ b/home/user/d/f\n@@ -0,0 +1 @@\n+hi")
	if got := decode[[]client.Change](t, abx(t, "diff", id, "/tmp", "--json")); !slices.Equal(got, []client.Change{{Path: "/tmp/x", Kind: "added"}}) {
		t.Errorf("got %+v", got)
	}
}
