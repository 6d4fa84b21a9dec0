//go:build linux

package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

const examplePlugins = "../../../examples/plugins/"

// pluginHome runs abx with an ABX_HOME of its own, and so in a process of its own.
type pluginHome struct {
	t   *testing.T
	dir string
}

func newPluginHome(t *testing.T) *pluginHome {
	return &pluginHome{t, t.TempDir()}
}

func (h *pluginHome) try(args ...string) (output string, status int) {
	cmd := exec.CommandContext(h.t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), asProgram+"=1", "ABX_HOME="+h.dir)
	printed, _ := cmd.CombinedOutput()
	return strings.TrimSpace(string(printed)), cmd.ProcessState.ExitCode()
}

func (h *pluginHome) expect(status int, says string, args ...string) string {
	h.t.Helper()
	output, got := h.try(args...)
	if got != status || !strings.Contains(output, says) {
		h.t.Fatalf("abx %s: want status %d and %q, got %d:\n%s", strings.Join(args, " "), status, says, got, output)
	}
	return output
}

func TestPluginsOfEachKindPassTheSuite(t *testing.T) {
	t.Parallel()
	for kind, row := range map[string]struct{ id, needs, passes string }{
		"rest": {"team-cloud", "sh", "Promises/KillMeansKill"},
		"node": {"team-node", "node", "Promises/KillMeansKill"},
		"exec": {"bubblewrap", "bwrap", "Promises/OutputIsExact"},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			testbed.Need(t, row.needs)
			h := newPluginHome(t)
			h.expect(0, row.id, "provider", "install", examplePlugins+kind, "--yes")
			if kind != "exec" {
				// Other tests' services see the same sandboxes, so only a key of its own keeps theirs out of the count.
				key, keysFile := "for-"+row.id, t.TempDir()+"/keys"
				putFile(t, keysFile, key)
				url, _ := startServe(t, "--keys-file", keysFile)
				h.expect(exitAuth, "abx config set "+row.id+".api_key", "--provider", row.id, "list")
				h.expect(0, "", "config", "set", row.id+".base_url", url)
				h.expect(0, "", "config", "set", row.id+".api_key", key)
				contains(t, string(orFail(os.ReadFile(h.dir+"/.env"))), "_API_KEY=")
			}
			h.expect(0, "--- PASS: Provider/"+row.passes, "provider", "test", row.id)
			if kind == "node" {
				h.expect(0, `"count": 0`, "--provider", row.id, "provider", "run", "sandboxes.count")
			}
		})
	}
}

func TestPluginFromInstallToRemoval(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "bwrap")
	h, source := newPluginHome(t), t.TempDir()
	orFail(0, os.CopyFS(source, os.DirFS(examplePlugins+"exec")))
	contains(t, h.expect(exitUsage, "E8012", "provider", "install", source), "python3 ./provider.py")
	h.expect(0, "bubblewrap", "provider", "install", source, "--yes")
	h.expect(exitFailure, "--force", "provider", "install", source, "--yes")
	h.expect(0, "(plugin) sandbox.lifecycle", "provider", "list")
	h.expect(0, "", "provider", "default", "bubblewrap")
	h.expect(0, "create, run, kill  ok", "provider", "doctor", "bubblewrap")

	id := h.expect(0, "bubblewrap:", "create", "--quiet")
	h.expect(0, "", "cp", source+"/abx-provider.toml", id+":copy")
	h.expect(0, "manifest_version", "exec", id, "--", "cat", "copy")
	h.expect(exitFailure, "does not declare the feature sandbox.pause", "pause", id)
	h.expect(exitFailure, "E8004", "create", "--no-network")

	h.expect(0, "none", "provider", "update")
	orFail(0, os.WriteFile(source+"/new", nil, 0o644))
	h.expect(0, "its files", "provider", "update", "--check")
	h.expect(exitUsage, "E8012", "provider", "update", "bubblewrap")
	h.expect(0, "its files", "provider", "update", "bubblewrap", "--yes")
	h.expect(0, "manifest_version", "exec", id, "--", "cat", "copy") // its data has been kept

	installed := h.dir + "/providers/bubblewrap/"
	orFail(0, os.WriteFile(installed+"new", []byte("changed"), 0o600))
	h.expect(exitFailure, "E8011", "list")
	h.expect(0, "still the default", "provider", "remove", "bubblewrap", "--yes")
	h.expect(exitNotFound, "E8001", "list")
}
