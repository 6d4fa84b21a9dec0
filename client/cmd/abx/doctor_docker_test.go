//go:build linux

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// The options that the manual gives are enough for a sandbox inside Docker, and neither can be left out.
func TestOnDockerTheOptionsForRunningInsideAreTheFewest(t *testing.T) {
	image, docker := testbed.Image(t, testbed.DockerImageEnv), testbed.Need(t, "docker")
	page, err := os.ReadFile("../../../docs/troubleshooting.md")
	testbed.Check(t, err)
	line := regexp.MustCompile(`(?m)^docker run (.*) IMAGE$`).FindSubmatch(page)
	if line == nil {
		t.Fatal("the manual has no docker run")
	}
	options := strings.Fields(string(line[1]))
	programs := t.TempDir()
	testbed.Check(t, os.Chmod(programs, 0o755))
	testbed.Check(t, testbed.Build("github.com/agent-sandbox-go/abx/client/cmd/abx", filepath.Join(programs, "abx")))
	testbed.Check(t, testbed.Build("github.com/agent-sandbox-go/abx/server/cmd/abx-server", filepath.Join(programs, "abx-server")))

	doctor := func(options []string) (string, error) {
		common := []string{"run", "--rm", "--network", "none", "--user", "1000", "--cap-drop", "ALL", "-v", programs + ":/opt/abx:ro", "-e", "ABX_HOME=/tmp/abx"}
		output, err := exec.Command(docker, slices.Concat(common, options, []string{image, "/opt/abx/abx", "doctor"})...).CombinedOutput()
		return string(output), err
	}
	if output, err := doctor(options); err != nil {
		t.Errorf("%v: %s", err, output)
	}
	for fewer := range slices.Chunk(options, 2) {
		output, err := doctor(fewer)
		if contains(t, output, "the kernel refused", string(line[1])); err == nil {
			t.Errorf("%s alone is enough", fewer)
		}
	}
}
