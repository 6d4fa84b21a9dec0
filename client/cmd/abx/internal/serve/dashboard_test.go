//go:build linux

package serve_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

var screenshots = flag.String("screenshots", "", "a `directory` for pictures of the dashboard's pages")

// browse runs a program of scripts/js, which drives Chromium against a service, with what it needs to know in its environment.
func browse(t *testing.T, program string, setting object) {
	const dir = "../../../../../scripts/js"
	node := testbed.Need(t, "node")
	setting["chromium"] = testbed.Need(t, "chromium")
	if _, err := os.Stat(dir + "/node_modules/playwright-core"); err != nil {
		testbed.Missing(t, "this test needs Playwright: run `make js`")
	}
	command := exec.CommandContext(t.Context(), node, filepath.Join(dir, program))
	command.Env = append(os.Environ(), "DASHBOARD_TEST="+string(must(json.Marshal(setting))))
	command.Stdout, command.Stderr = t.Output(), t.Output()
	testbed.Check(t, command.Run())
}

func sqliteWorld(t *testing.T) *world {
	return newWorld(t, "sqlite:"+filepath.Join(t.TempDir(), "state.db"))
}

func TestDashboardInChromium(t *testing.T) {
	testbed.Need(t, "python3") // serves a page from a sandbox
	w := sqliteWorld(t)
	service := w.start()
	red := w.member("red", service)
	// The log is longer than one reply, and ends in markup.
	built := red.build("reds-site", object{"fromTemplate": "base", "steps": []store.Step{step("RUN", `seq 150; printf '<img src=x>\033[31m%s\n' done`)}})
	failed := red.attempt("reds-failure", object{"fromTemplate": "base", "steps": []store.Step{step("RUN", "exit 7")}})
	browse(t, "dashboard-test.mjs", object{
		"url": service.url, "red": red.key, "blue": w.member("blue", service).key, "built": built.TemplateID, "failed": failed.TemplateID,
	})
}

// TestDashboardScreenshots is run by `make dashboard-screenshot`.
func TestDashboardScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Skip("give -screenshots a directory")
	}
	w := sqliteWorld(t)
	service := w.start()
	team := w.member("research", service)
	steps := []store.Step{step("WORKDIR", "/home/user/app"), step("RUN", "python3 --version; git init -q; echo ready > status")}
	team.attempt("analysis", object{"fromTemplate": "base", "steps": append(steps, step("RUN", "cat requirements.txt"))})
	team.build("analysis", object{"fromTemplate": "base", "steps": steps})
	for i, name := range []string{"nightly-eval", "review-bot", "sales-report"} {
		sandbox := team.create(object{"metadata": object{"name": name}, "timeout": 1200 * (i + 1)})
		load := fmt.Sprintf("import time\nheld = []\nfor i in range(120):\n    held.append(b'x' * %d_000_000)\n    sum(range(i %% 9 * 2_000_000))\n    time.sleep(1)", i+1)
		must(0, team.connect(sandbox).Command(t.Context(), "python3", "-c", load).Detach())
	}
	browse(t, "dashboard-screenshots.mjs", object{"url": service.url, "key": team.key, "empty": w.member("new", service).key, "directory": *screenshots})
}
