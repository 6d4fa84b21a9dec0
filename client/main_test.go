package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// create returns a local sandbox that is killed when the test ends.
func create(t testing.TB, spec client.Spec) *client.Sandbox {
	t.Helper()
	return createWith(t, must(client.New(client.Options{})), spec)
}

func createWith(t testing.TB, c *client.Client, spec client.Spec) *client.Sandbox {
	t.Helper()
	sb, err := c.Create(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := sb.Kill(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return sb
}

// sh runs a line that must succeed, and returns its output without the last newline.
func sh(t testing.TB, sb *client.Sandbox, line string, options ...client.ShellOption) string {
	t.Helper()
	result, err := sb.Shell(t.Context(), line, options...)
	if err != nil || result.ExitCode != 0 {
		t.Fatalf("%s: status %d, %v\n%s%s", line, result.ExitCode, err, result.Stdout, result.Stderr)
	}
	return strings.TrimSuffix(string(result.Stdout), "\n")
}

// running counts the sandbox's processes whose command line is exactly this.
func running(t testing.TB, sb *client.Sandbox, commandLine string) int {
	t.Helper()
	all := sh(t, sb, `for f in /proc/[0-9]*/cmdline; do echo "<$(tr '\0' ' ' <$f)>"; done 2>/dev/null`)
	return strings.Count(all, "<"+commandLine+" >")
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var check = testbed.Check

// expectError demands a coded error of a kind, with a remedy, whose message has these words.
func expectError(t testing.TB, err, kind error, words ...string) {
	t.Helper()
	coded, ok := errors.AsType[*client.Error](err)
	if !ok || !errors.Is(err, kind) || coded.Suggestion == "" {
		t.Fatalf("got %v\nwant: %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(coded.Message, word) {
			t.Errorf("%q does not name %q", coded.Message, word)
		}
	}
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[*client.ExitError](err); ok {
		return exit.Code
	} else if err != nil {
		return -1
	}
	return 0
}
