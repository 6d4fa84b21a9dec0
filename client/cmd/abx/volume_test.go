//go:build linux

package main

import (
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func TestVolumeInARestingSandbox(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	abx(t, "volume", "create", "notes")
	contains(t, abx(t, "volume", "list"), "notes")
	for _, mistyped := range []string{"notes", "notes:in", "notes:/in:RO", "notes:/in:", "./notes:/in"} {
		if got := abxWithInput(t, "", "create", "--volume", mistyped); got.status != exitUsage {
			t.Errorf("--volume %s: %+v", mistyped, got)
		}
	}
	contains(t, abxWithInput(t, "", "create", "--keep-paused", "1h").stderr, "--pause-at-deadline")

	id := newSandbox(t, "--volume", "notes:/notes", "--volume", "notes:/view:ro", "--pause-at-deadline", "--resume-on-use")
	contains(t, abx(t, "info", id), "Pauses", "on use")
	abx(t, "extend", id, "0.001")
	testbed.Eventually(t, "a pause", func() bool { return strings.Contains(abx(t, "list", "--status", "paused"), "never") })
	contains(t, abx(t, "exec", id, "echo hello > /notes/today; cat /view/today; touch /view/new 2>&1 || true"), "hello", "Read-only")
	contains(t, abxWithInput(t, "", "volume", "delete", "notes", "--yes").stderr, "using")
	abx(t, "kill", id)
	abx(t, "volume", "delete", "notes", "--yes")
	contains(t, abx(t, "volume", "list", "--json"), "[]")
}
