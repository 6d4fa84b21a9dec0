package providertest

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
)

// clockSkew is how far a provider's clock may be from ours, beside the time that a call takes.
const clockSkew = time.Minute

func (s *suite) lifecycleChecks() []namedCheck {
	return []namedCheck{
		{"DeadlineWithTheCreatorGone", s.deadlineWithTheCreatorGone},
		{"LifetimeMovesBothWays", s.lifetimeMovesBothWays},
		{"CreateListKill", s.createListKill},
		{"RetriedCreate", s.retriedCreate},
		{"FailedCreateLeavesNothing", s.failedCreateLeavesNothing},
		{"ConnectFromANewProcess", func(t *testing.T) {
			expect(t, "the sandbox's variable", s.send(t, errand{Sandbox: s.shared.ID()}), awkward)
		}},
		{"UnknownID", func(t *testing.T) {
			for _, id := range []string{"0", "0123456789abcdef"} {
				s.expectGone(t, id)
			}
		}},
	}
}

func (s *suite) bare(sb *client.Sandbox) string {
	return strings.TrimPrefix(sb.ID(), s.provider.Name()+":")
}

func (s *suite) expectGone(t *testing.T, bareID string) {
	t.Helper()
	_, err := s.provider.Connect(t.Context(), bareID)
	expectError(t, "connect", err, client.ErrSandboxNotFound)
	expectError(t, "set the lifetime", s.provider.SetLifetime(t.Context(), bareID, time.Minute), client.ErrSandboxNotFound)
	expectError(t, "kill", s.provider.Kill(t.Context(), bareID), client.ErrSandboxNotFound)
}

func expectBetween(t *testing.T, what string, got, earliest, latest time.Time) {
	t.Helper()
	if got.Before(earliest.Add(-clockSkew)) || got.After(latest.Add(clockSkew)) {
		t.Errorf("%s is %v, and not between %v and %v", what, got, earliest, latest)
	}
}

func (s *suite) createListKill(t *testing.T) {
	const lifetime = 20 * time.Minute
	before := time.Now()
	sb := s.create(t, client.Spec{Lifetime: lifetime, Metadata: map[string]string{"Any key/é": awkward}})
	if !regexp.MustCompile(`^([a-z0-9]+|[A-Za-z0-9]+[-_][A-Za-z0-9_-]*)$`).MatchString(s.bare(sb)) {
		t.Errorf("the id %s is malformed", sb)
	}
	own, err := sb.Info(t.Context())
	check(t, err)
	listed := s.listed(t)
	expect(t, "sandboxes listed", len(listed), 1)
	for _, info := range append(listed, own) {
		expect(t, "the id", info.ID, sb.ID())
		expect(t, "the state", info.State, provider.StateRunning)
		expect(t, "the metadata", info.Metadata["Any key/é"], awkward)
		expect(t, "entries of metadata", len(info.Metadata), 2)
		expectBetween(t, "the time of creation", info.CreatedAt, before, time.Now())
		expectBetween(t, "the deadline", info.Deadline, before.Add(lifetime), time.Now().Add(lifetime))
	}
	sh(t, sb, "touch /tmp/mine")
	expect(t, "another sandbox sees its file", succeeds(t, s.shared, "test -e /tmp/mine"), false)
	s.expectOwnToken(t, sb)

	running := sb.Command(t.Context(), "sleep", "600")
	check(t, running.Start())
	check(t, s.client.Kill(t.Context(), sb.ID()))
	if running.Wait() == nil {
		t.Error("a command in a killed sandbox ended well")
	}
	expect(t, "sandboxes listed after the kill", len(s.listed(t)), 0)
	s.expectGone(t, s.bare(sb))
}

// withToken is a provider whose handles carry the given token.
type withToken struct {
	provider.Provider
	token string
}

func (w withToken) Connect(ctx context.Context, id string) (*provider.Handle, error) {
	handle, err := w.Provider.Connect(ctx, id)
	if err == nil {
		handle.Token = w.token
	}
	return handle, err
}

func (s *suite) expectOwnToken(t *testing.T, sb *client.Sandbox) {
	t.Helper()
	other, err := s.provider.Connect(t.Context(), s.bare(s.shared))
	check(t, err)
	if other.Release != nil {
		defer other.Release()
	}
	for _, token := range []string{"", other.Token} {
		c, err := client.New(client.Options{Provider: withToken{s.provider, token}})
		check(t, err)
		stranger, err := c.Connect(t.Context(), sb.ID())
		check(t, err)
		defer stranger.Close()
		expectError(t, "a command without the sandbox's token", stranger.Command(t.Context(), "true").Run(), client.ErrUnauthorized)
	}
	if other.Token != "" && strings.Contains(sh(t, s.shared, "env"), other.Token) {
		t.Error("commands see the sandbox's token")
	}
}

func (s *suite) retriedCreate(t *testing.T) {
	spec := client.Spec{RetryKey: s.tag(t)}
	var racers [3]*client.Sandbox
	var failures [len(racers)]error
	var racing sync.WaitGroup
	for i := range racers {
		racing.Go(func() { racers[i], failures[i] = s.try(t, spec) })
	}
	racing.Wait()
	check(t, errors.Join(failures[:]...))
	for _, sb := range append(racers[:], s.create(t, spec)) {
		expect(t, "the id", sb.ID(), racers[0].ID())
		sh(t, sb, "echo >> /tmp/visits")
	}
	expect(t, "visits to the one sandbox", sh(t, racers[0], "wc -l < /tmp/visits"), "4")
	expect(t, "sandboxes listed", len(s.listed(t)), 1)

	check(t, racers[0].Kill(t.Context()))
	expect(t, "a later sandbox with the key has the old files", succeeds(t, s.create(t, spec), "test -e /tmp/visits"), false)
}

func (s *suite) failedCreateLeavesNothing(t *testing.T) {
	_, err := s.try(t, client.Spec{Template: "providertest-no-such-template"})
	expectError(t, "an unknown template", err, client.ErrTemplateNotFound)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	sb, err := s.client.Create(ended, s.complete(t, client.Spec{}))
	if err == nil {
		killLater(t, sb)
	}
	expectError(t, "a cancelled create", err, client.ErrCanceled)
	expect(t, "sandboxes listed", len(s.listed(t)), 0)
}

func (s *suite) deadlineWithTheCreatorGone(t *testing.T) {
	id := s.send(t, errand{Tag: s.tag(t)})
	t.Cleanup(func() { _ = s.client.Kill(context.Background(), id) })
	eventually(t, "the sandbox ends at its deadline", func() bool { return len(s.listed(t)) == 0 })
	s.expectGone(t, strings.TrimPrefix(id, s.provider.Name()+":"))
}

func (s *suite) lifetimeMovesBothWays(t *testing.T) {
	const lifetime = 40 * time.Minute
	sb := s.create(t, client.Spec{})
	before := time.Now()
	check(t, sb.SetLifetime(t.Context(), lifetime))
	info, err := sb.Info(t.Context())
	check(t, err)
	expectBetween(t, "the deadline", info.Deadline, before.Add(lifetime), time.Now().Add(lifetime))

	// Nobody lists or connects meanwhile, so the sandbox has to end by itself.
	ctx, cancel := context.WithTimeout(t.Context(), s.ShortLifetime+patience)
	defer cancel()
	running := sb.Command(ctx, "sleep", "3600")
	check(t, running.Start())
	check(t, sb.SetLifetime(t.Context(), s.ShortLifetime))
	if err := running.Wait(); err == nil || ctx.Err() != nil {
		t.Fatalf("the deadline did not end a running command: %v", err)
	}
	eventually(t, "the sandbox is no longer listed", func() bool { return len(s.listed(t)) == 0 })
}
