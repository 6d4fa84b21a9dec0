// Package testbed holds what the client's tests share: a built abx-server, a
// home of their own, and proxies that misbehave.
package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

const (
	// ServerPackage is the import path of abx-server.
	ServerPackage = "github.com/agent-sandbox-go/abx/server/cmd/abx-server"
	// preparedEnv tells a test binary that runs as another's child to use what its parent prepared.
	preparedEnv = "TESTBED_PREPARED"
)

// Main runs a package's tests with ABX_SERVER_BINARY set to a fresh build of
// abx-server, and ABX_HOME to an empty directory. Call it from TestMain.
func Main(m interface{ Run() int }) {
	if os.Getenv(preparedEnv) != "" {
		os.Exit(m.Run())
	}
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "testbed:", err)
		code = 1
	}
	os.Exit(code)
}

func run(m interface{ Run() int }) (int, error) {
	dir, err := os.MkdirTemp("", "abx-test")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	// Some tests run as another user.
	if err := os.Chmod(dir, 0o755); err != nil {
		return 0, err
	}
	server := filepath.Join(dir, "abx-server")
	if err := Build(ServerPackage, server); err != nil {
		return 0, err
	}
	for name, value := range map[string]string{
		"ABX_SERVER_BINARY": server, "ABX_HOME": filepath.Join(dir, "home"), "ABX_PROVIDER": "", "ABX_DEFAULT_TEMPLATE": "", preparedEnv: "1",
	} {
		if err := os.Setenv(name, value); err != nil {
			return 0, err
		}
	}
	return m.Run(), nil
}

// Build compiles a program of this workspace as a static binary, under `make race` with the race detector.
func Build(pkg, output string) error {
	workspace, err := exec.Command("go", "env", "GOWORK").Output()
	if err != nil {
		return fmt.Errorf("find the workspace: %w", err)
	}
	build := exec.Command(filepath.Join(filepath.Dir(string(workspace)), "scripts", "build-for-test"), "-o", output, pkg)
	if log, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("go build %s: %w\n%s", pkg, err, log)
	}
	return nil
}

// Missing skips a test that lacks something. In CI, which has everything, it fails.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Need returns the path of a program without which the test cannot run.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, "this test needs %s: %v", program, err)
	}
	return path
}

// Eventually waits until condition holds.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}
