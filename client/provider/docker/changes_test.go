package docker_test

import (
	"strings"
	"testing"

	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/docker"
)

func TestChangesShowLinksAndLeaveNoContainer(t *testing.T) {
	e := newEngine(t, docker.Options{})
	sb := e.create(client.Spec{})
	if e.isPodman() {
		_, err := sb.Changes(t.Context(), client.ChangeOptions{})
		expectError(t, err, client.ErrFeatureNotSupported, "Podman")
		return
	}
	must(sb.Shell(t.Context(), "cd /tmp; echo text >a; ln -s a b; ln -s missing c; mkdir d; ln a d/1; ln a d/2"))
	check(t, sb.Pause(t.Context()))
	want := map[string]string{"/tmp/a": "\n+text\n", "/tmp/b": "\n+a\n", "/tmp/c": "\n+missing\n", "/tmp/d": "", "/tmp/d/1": "\n+text\n", "/tmp/d/2": "\n+text\n"}
	changes := must(sb.Changes(t.Context(), client.ChangeOptions{Diff: true}))
	for _, change := range changes {
		if part, expected := want[change.Path]; !expected || !strings.Contains(change.Diff, part) || len(changes) != len(want) {
			t.Errorf("one of %d is %+v", len(changes), change)
		}
	}
	if len(changes) == 0 {
		t.Error("there are no changes")
	}
	testbed.Eventually(t, "the second container is removed", func() bool {
		return len(must(e.api.ContainerList(t.Context(), moby.ContainerListOptions{All: true, Filters: moby.Filters{}.Add("label", "dev.abx.original")})).Items) == 0
	})
}
