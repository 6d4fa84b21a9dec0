package providertest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
)

func (s *suite) changes(t *testing.T) {
	_, err := s.shared.Changes(t.Context(), client.ChangeOptions{Paths: []string{"/nothing"}})
	if errors.Is(err, client.ErrFeatureNotSupported) {
		t.Skipf("refused here, as it must be where changes cannot be told: %v", err)
	}
	check(t, err)
	list := func(sb *client.Sandbox, options client.ChangeOptions) string {
		changes, err := sb.Changes(t.Context(), options)
		check(t, err)
		var text strings.Builder
		for _, change := range changes {
			fmt.Fprintf(&text, "%s %s%s\n%s", change.Kind, change.Path, map[bool]string{true: "/"}[change.IsDir], change.Diff)
		}
		return text.String()
	}
	sb := s.create(t, client.Spec{})
	expect(t, "the changes of a new sandbox", list(sb, client.ChangeOptions{}), "")
	sh(t, sb, "mkdir /tmp/d; cd /tmp/d; mkdir old redone; for f in edited run touched old/f redone/f redone/same; do echo 1 >$f; done; touch brief; rm brief")
	expect(t, "the changes below a path", list(sb, client.ChangeOptions{Paths: []string{"/tmp/d/old/"}}), "added /tmp/d/old/\nadded /tmp/d/old/f\n")

	if _, able := s.provider.(provider.Snapshotter); !able {
		return
	}
	saved, err := sb.Snapshot(t.Context(), nil)
	check(t, err)
	t.Cleanup(func() { check(t, s.client.DeleteSnapshot(context.Background(), saved.ID)) })
	sb = s.create(t, client.Spec{Snapshot: saved.ID})
	sh(t, sb, "cd /tmp/d; echo 2 >edited; chmod +x run; touch touched; rm -r old redone; mkdir redone; echo 1 >redone/same; ln -s /etc link")
	expect(t, "the changes since a snapshot", list(sb, client.ChangeOptions{}),
		"modified /tmp/d/edited\nadded /tmp/d/link\nremoved /tmp/d/old/\nremoved /tmp/d/old/f\nremoved /tmp/d/redone/f\nmodified /tmp/d/run\n")
	expect(t, "a diff", list(sb, client.ChangeOptions{Paths: []string{"/tmp/d/edited"}, Diff: true}),
		"modified /tmp/d/edited\ndiff --git a/tmp/d/edited b/tmp/d/edited\n--- a/tmp/d/edited\n+++ b/tmp/d/edited\n@@ -1 +1 @@\n-1\n+2\n")
}
