package journal_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/journal"
)

func readAll(t *testing.T, j *journal.Journal) (all []*controlv1.Event) {
	t.Helper()
	noWait, cancel := context.WithCancel(t.Context())
	cancel()
	for after := uint64(0); ; after = all[len(all)-1].GetSequence() {
		page := j.Read(noWait, after)
		if encoded, err := proto.Marshal(page); err != nil || len(encoded) > control.MaxJournalPageBytes || len(page.GetEvents()) > control.MaxJournalPageEvents {
			t.Fatalf("a page has %d bytes and %d events: %v", len(encoded), len(page.GetEvents()), err)
		}
		if all = append(all, page.GetEvents()...); !page.GetMore() {
			return all
		}
	}
}

func TestFullJournalKeepsTheNewestAndSaysSo(t *testing.T) {
	for _, padding := range []string{"", strings.Repeat("\xff✓", 5000)} {
		j := journal.New()
		count := 600 + 10_000/(len(padding)+1)
		for i := range count {
			j.Command("id", fmt.Sprint(i, " ", padding, padding), nil)
			j.File("removed", fmt.Sprint(i, " ", padding))
		}
		all := readAll(t, j)
		if all[0].GetKind() != controlv1.EventKind_EVENT_KIND_GAP {
			t.Fatalf("the first event is %v", all[0])
		}
		for i, event := range all {
			if want := uint64(2*count - len(all) + 1 + i); event.GetSequence() != want {
				t.Fatalf("event %d has the number %d, want %d", i, event.GetSequence(), want)
			}
		}
	}
}

func TestResetLeavesNoGap(t *testing.T) {
	j := journal.New()
	running := j.Command("a", "before", nil)
	j.Reset()
	if all := readAll(t, j); len(all) > 0 {
		t.Fatal(all)
	}
	go running.End(3, "exit status 3")
	if all := j.Read(t.Context(), 0).GetEvents(); len(all) != 1 || all[0].GetExitCode() != 3 || !strings.HasSuffix(all[0].GetMessage(), ": before") {
		t.Fatal(all)
	}
}

func TestOnlyLimitsAndDenialsOfCallsAreKept(t *testing.T) {
	j := journal.New()
	for _, kind := range []contract.ErrorKind{contract.ErrRateLimited, contract.ErrRateLimited, contract.ErrFileNotFound, contract.ErrCommandNotAllowed} {
		j.Failed(contract.EndpointShell, kind.Errorf("no"))
	}
	all := readAll(t, j)
	if len(all) != 2 || all[0].GetKind() != controlv1.EventKind_EVENT_KIND_LIMIT || all[1].GetKind() != controlv1.EventKind_EVENT_KIND_DENIED {
		t.Fatal(all)
	}
}

func TestSecretsAreMasked(t *testing.T) {
	long := strings.Repeat("x", 2044)
	for line, want := range map[string]string{
		"echo launch-token":                                "echo [redacted]",
		"echo from-a-variable visible-value":               "echo [redacted] visible-value",
		"API_KEY=abc GH_TOKEN='a b' make":                  "API_KEY=[redacted] GH_TOKEN=[redacted] make",
		"mysql --password hunter2 --host db":               "mysql --password [redacted] --host db",
		`curl -H "Authorization: Basic dXNlcg==" x`:        `curl -H "Authorization: Basic [redacted]" x`,
		`curl -H 'X-Api-Key: abc' 'x?access_token=ab&c=d'`: `curl -H 'X-Api-Key: [redacted]' 'x?access_token=[redacted]&c=d'`,
		`post({"password": "a b"})`:                        `post({"password": [redacted]})`,
		"psql postgres://ann:p@ss@db:5432/x":               "psql postgres://ann:[redacted]@db:5432/x",
		"use ghp_" + strings.Repeat("a", 30):               "use [redacted]",
		"sorted(words, key=len); cat tokens.txt":           "sorted(words, key=len); cat tokens.txt",
		long + "launch-token":                              long + "[red…",
	} {
		j := journal.New("launch-token")
		j.Command("id", line, map[string]string{"Db_Password": "from-a-variable", "COLOUR": "visible-value"})
		if got := readAll(t, j)[0].GetMessage(); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
