//go:build linux

package serverbin_test

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/serverbin"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

func TestMain(m *testing.M) { testbed.Main(m) }

var check = testbed.Check

func TestFindServer(t *testing.T) {
	built, dir := os.Getenv("ABX_SERVER_BINARY"), t.TempDir()
	self, err := os.Executable()
	check(t, err)
	expect := func(named, want string) {
		t.Helper()
		if got, err := serverbin.Find(named); got != want || (want == "") != errors.Is(err, contract.ErrConfig) {
			t.Errorf("found %q, want %q: %v", got, want, err)
		}
	}
	t.Setenv("PATH", dir)
	expect("", "")
	check(t, os.Symlink(built, filepath.Join(dir, "abx-server")))
	t.Setenv(control.EmbeddedEnv, "1") // inherited from another program
	expect("", filepath.Join(dir, "abx-server"))
	t.Setenv(control.EmbeddedEnv, strconv.Itoa(os.Getpid()))
	expect("", self)
	expect(built, built)
	expect("/no/such/server", "")
}

func TestCheckStatic(t *testing.T) {
	built, other := os.Getenv("ABX_SERVER_BINARY"), map[bool]string{true: "arm64", false: "amd64"}[runtime.GOARCH == "amd64"]
	check(t, serverbin.CheckStatic(built, runtime.GOARCH))
	for cause, err := range map[string]error{
		"not built for " + other: serverbin.CheckStatic(built, other),
		"not a Linux program":    serverbin.CheckStatic("find.go", runtime.GOARCH),
		"linked dynamically":     serverbin.CheckStatic(testbed.Need(t, "env"), runtime.GOARCH),
	} {
		if !errors.Is(err, contract.ErrConfig) || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}

func TestADynamicServerGetsTheSimplestRemedy(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Symlink(testbed.Need(t, "env"), dir+"/abx-server"))
	t.Setenv("PATH", dir)
	_, err := serverbin.FindFor("", dir, runtime.GOARCH)
	if !errors.Is(err, contract.ErrConfig) || !strings.Contains(contract.AsError(err).Suggestion, "CGO_ENABLED=0") {
		t.Errorf("got %v", err)
	}
}
