package providertest

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
)

const (
	// tagKey is the metadata by which a check finds its own sandboxes among others'.
	tagKey = "providertest"
	// awkward breaks whatever quotes, splits or expands it.
	awkward = "a b,c=\"d\" 'é' $(HOME) ✓\nend"
	// patience bounds the wait for something that is bound to happen.
	patience = time.Minute
)

type suite struct {
	Options
	provider provider.Provider
	client   *client.Client
	// test is the name of the caller's test, and run is unique to this run of it.
	test, run string
	// shared serves the checks that leave a sandbox as others need it.
	shared *client.Sandbox
}

// tag is short and plain, since some services keep metadata as labels. One check tries other text.
func (s *suite) tag(t *testing.T) string {
	sum := sha256.Sum256([]byte(t.Name()))
	return s.run + "-" + hex.EncodeToString(sum[:8])
}

// complete fills in what the suite's sandboxes have in common.
func (s *suite) complete(t *testing.T, spec client.Spec) client.Spec {
	if spec.Template+spec.Image+spec.Snapshot == "" {
		spec.Template, spec.Image = s.Template, s.Image
	}
	if spec.Lifetime == 0 {
		spec.Lifetime = 15 * time.Minute
	}
	metadata := map[string]string{tagKey: s.tag(t)}
	maps.Copy(metadata, spec.Metadata)
	spec.Metadata = metadata
	return spec
}

// try creates a sandbox that is killed when the test ends.
func (s *suite) try(t *testing.T, spec client.Spec) (*client.Sandbox, error) {
	sb, err := s.client.Create(t.Context(), s.complete(t, spec))
	if err == nil {
		killLater(t, sb)
	}
	return sb, err
}

func (s *suite) create(t *testing.T, spec client.Spec) *client.Sandbox {
	t.Helper()
	sb, err := s.try(t, spec)
	check(t, err)
	return sb
}

func killLater(t *testing.T, sb *client.Sandbox) {
	t.Cleanup(func() {
		if err := sb.Kill(context.Background()); err != nil {
			t.Errorf("kill %s: %v", sb, err)
		}
	})
}

// listed returns the live sandboxes that t has made.
func (s *suite) listed(t *testing.T) []client.Info {
	t.Helper()
	var all []client.Info
	for info, err := range s.client.List(t.Context(), client.Filter{Metadata: map[string]string{tagKey: s.tag(t)}}) {
		check(t, err)
		all = append(all, info)
	}
	return all
}

func (s *suite) needOurServer(t *testing.T) {
	t.Helper()
	if s.StockEnvd {
		t.Skip("a stock envd does not promise this")
	}
}

// sh runs a line that must succeed, and returns its output without the last newline.
func sh(t *testing.T, sb *client.Sandbox, line string, options ...client.ShellOption) string {
	t.Helper()
	result, err := sb.Shell(t.Context(), line, options...)
	if err != nil || result.ExitCode != 0 {
		t.Fatalf("%s: status %d, %v\n%s%s", line, result.ExitCode, err, result.Stdout, result.Stderr)
	}
	return strings.TrimSuffix(string(result.Stdout), "\n")
}

func succeeds(t *testing.T, sb *client.Sandbox, line string) bool {
	t.Helper()
	result, err := sb.Shell(t.Context(), line)
	check(t, err)
	return result.ExitCode == 0
}

// firstUsable returns the first of the lines whose program the sandbox has.
func firstUsable(t *testing.T, sb *client.Sandbox, lines ...string) string {
	t.Helper()
	for _, line := range lines {
		if succeeds(t, sb, "command -v "+strings.Fields(line)[0]) {
			return line
		}
	}
	testbed.Missing(t, "the sandbox can run none of %q", lines)
	return ""
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

// expectError demands a coded error of a kind, with a remedy.
func expectError(t *testing.T, what string, err, kind error) {
	t.Helper()
	if coded, ok := errors.AsType[*client.Error](err); !ok || !errors.Is(err, kind) || coded.Suggestion == "" {
		t.Errorf("%s: got %v, want a coded error: %v", what, err, kind)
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

// eventually asks seldom enough for a provider with a rate limit.
func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}
