//go:build linux

package main

import (
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
)

func TestLogs(t *testing.T) {
	t.Parallel()
	id := newSandbox(t)
	followed := make(chan outcome, 1)
	go func() { followed <- abxWithInput(t, "", "logs", id, "--follow", "--json") }()
	abxWithInput(t, "", "exec", id, "--", "sh", "-c", ": \x1b[2J\nexit 3")
	abx(t, "kill", id)

	text := abx(t, "logs", id)
	contains(t, text, "command  : \uFFFD[2J\\nexit 3\n", "exit     exit status 3 after ", "ended    it was killed")
	events := decode[[]client.Event](t, abx(t, "logs", id, "--json"))
	got := <-followed
	lines := strings.Split(strings.TrimSpace(got.stdout), "\n")
	if got.status != 0 || len(lines) != 4 || len(events) != 4 {
		t.Fatalf("following gave %+v, and afterwards the events are %v", got, events)
	}
	if exit := decode[client.Event](t, lines[2]); *exit.ExitCode != 3 || exit.CommandID != events[1].CommandID {
		t.Errorf("the command is %+v, and its end %+v", events[1], exit)
	}
}
