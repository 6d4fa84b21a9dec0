//go:build linux

package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestExamples(t *testing.T) {
	examples := map[string]struct{ needs, want string }{
		"quickstart":          {"", "3 tests pass.\n\nThe host's files are out of reach"},
		"quickstart/commands": {"", "step 3\ntimed out: true\nthe background job said: built\n"},
		"quickstart/files":    {"", "write sorted.txt\nfound .\nfound names.txt\nfound sorted.txt\n"},
		"quickstart/code":     {"/usr/bin/python3", "adding\nresult: 42\nraised: IndexError"},
		"quickstart/web":      {"/usr/bin/python3", "<h1>Hello from inside</h1>"},
		"agents/toolloop":     {"", "answer: 42\n"},
		"agents/remote":       {"", "4 words, counted in /home/user\n"},
		"compat/e2b":          {"", "hello E2B\nexit code 3\n"},
		"compat/modal":        {"", "MOVED FROM MODAL\n"},
	}
	programs := t.TempDir()
	build := exec.Command("../scripts/build-for-test", "-o", programs, "./quickstart/...", "./agents/...", "./compat/...")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	if built, _ := os.ReadDir(programs); len(built) != len(examples) {
		t.Errorf("there are %d examples, and %d are run", len(built), len(examples))
	}
	for name, example := range examples {
		t.Run(name, func(t *testing.T) {
			if _, err := os.Stat(example.needs); example.needs != "" && err != nil && os.Getenv("CI") != "true" {
				t.Skipf("this example needs %s", example.needs)
			}
			cmd := exec.Command(filepath.Join(programs, filepath.Base(name)))
			cmd.Env = []string{"ABX_HOME=" + t.TempDir()}
			if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), example.want) {
				t.Errorf("%v\n%s", err, output)
			}
		})
	}
}
