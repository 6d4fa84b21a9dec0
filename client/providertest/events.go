package providertest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
)

func (s *suite) events(t *testing.T) {
	s.needOurServer(t)
	sb := s.create(t, client.Spec{Env: map[string]string{"SERVICE_TOKEN": "not-for-the-record"}})
	succeeds(t, sb, "echo not-for-the-record; exit 3")
	check(t, sb.Files().Write(t.Context(), "/tmp/recorded", strings.NewReader("12345")))

	var got []string
	for event, err := range sb.Events(t.Context()) {
		if errors.Is(err, client.ErrFeatureNotSupported) {
			t.Skip("there is no record of events")
		}
		check(t, err)
		switch {
		case event.Kind != provider.EventExit:
			got = append(got, fmt.Sprint(event.Kind, ": ", event.Message))
		case *event.ExitCode == 3 && event.Duration > 0:
			got = append(got, "exit 3")
		}
	}
	got = slices.Compact(got) // where there is no bash, the line is tried twice
	want := []string{"created: the sandbox was created", "command: echo [redacted]; exit 3", "exit 3", "file: wrote 5 bytes to /tmp/recorded"}
	if !slices.Equal(got, want) {
		t.Errorf("the events are %q, want %q", got, want)
	}

	ended := false
	for event, err := range sb.FollowEvents(t.Context()) {
		if errors.Is(err, client.ErrFeatureNotSupported) {
			return
		}
		check(t, err)
		switch {
		case event.Kind == provider.EventFile:
			sh(t, sb, ": later")
		case event.Kind == provider.EventCommand && event.Message == ": later":
			check(t, sb.Kill(t.Context()))
		}
		ended = event.Kind == provider.EventEnded
	}
	expect(t, "whether following ends with the sandbox's end", ended, true)
}
