package supervised

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func TestOnlyACrowdedDirectoryIsSweptLessOften(t *testing.T) {
	for _, c := range []struct{ abandoned, wantSweeps int }{{sweepSample - 1, 3}, {sweepSample, 2}} {
		// In the server's place, a script counts the sweeps and removes nothing.
		home := t.TempDir()
		server := filepath.Join(home, "server")
		testbed.Check(t, os.WriteFile(server, []byte("#!/bin/sh\necho sweep >>\"$0.log\"\n"), 0o755))
		root, err := localstate.At(home)
		testbed.Check(t, err)
		p := New(&Kind{Name: "local"}, root, server)
		for range c.abandoned {
			testbed.Check(t, os.MkdirAll(p.dir(ids.New("")), 0o700))
		}
		began := time.Now()
		for _, later := range []time.Duration{0, time.Second / 2, time.Second} {
			p.sweepNowAndThen(t.Context(), began.Add(later), "")
		}
		log, err := os.ReadFile(server + ".log")
		testbed.Check(t, err)
		if got := strings.Count(string(log), "sweep"); got != c.wantSweeps {
			t.Errorf("with %d sandboxes there were %d sweeps, want %d", c.abandoned, got, c.wantSweeps)
		}
	}
}
