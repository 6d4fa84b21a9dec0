package process_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

// patient drains as the defaults do on an idle machine, however loaded this one is.
var patient = process.Options{DrainSilence: time.Minute, DrainLimit: time.Hour}

func TestOutputOfAFilterOutlastsTheExit(t *testing.T) {
	t.Parallel()
	line := `exec > >(while read l; do echo "$(date +%T) $l"; done); seq 500`
	got := run(t, newEngine(t, patient), process.Spec{Argv: []string{testbed.Need(t, "bash"), "-c", line}})
	if strings.Count(got.stdout, "\n") != 500 || !strings.HasSuffix(got.stdout, " 500\n") || got.exit.StillWriting {
		t.Errorf("got %d lines, and %+v", strings.Count(got.stdout, "\n"), got.exit)
	}
}

func TestEitherStreamKeepsBothDraining(t *testing.T) {
	t.Parallel()
	engine := newEngine(t, process.Options{DrainSilence: 2 * time.Second, DrainLimit: time.Hour})
	got := run(t, engine, shell(`(for i in 1 2 3 4 5 6 7 8 9 10 11 12; do echo $i; sleep 0.2; done; echo late >&2) &`))
	if got.stdout != numbers(12) || got.stderr != "late\n" {
		t.Errorf("got %+v", got)
	}
}

func TestWriterAtTheLimitIsReportedAndLivesOn(t *testing.T) {
	t.Parallel()
	for name, terminal := range map[string]*process.Size{"pipe": nil, "terminal": {Cols: 80, Rows: 24}} {
		spec := shell(`trap '' HUP; (while :; do echo x; sleep 0.05; done) & echo "pid $! " >&2`)
		spec.Terminal = terminal
		got := run(t, newEngine(t, process.Options{DrainSilence: time.Minute, DrainLimit: 200 * time.Millisecond}), spec)
		_, rest, _ := strings.Cut(got.stdout+got.stderr, "pid ")
		if pid, _, _ := strings.Cut(rest, " "); !got.exit.StillWriting || got.exit.Code != 0 || !alive(pid) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestSilentDaemonIsNotStillWriting(t *testing.T) {
	t.Parallel()
	if got := run(t, newEngine(t, process.Options{DrainLimit: time.Hour}), shell(`sleep 600 & echo a`)); got.stdout != "a\n" || got.exit.StillWriting {
		t.Errorf("got %+v", got)
	}
}

func TestSlowReaderDoesNotUseUpTheDrain(t *testing.T) {
	t.Parallel()
	const size = 300_000 // more than the pipe takes, so the writer waits for the reader
	engine := newEngine(t, process.Options{LogBytes: 1, DrainSilence: time.Minute, DrainLimit: 2 * time.Second})
	p := start(t, engine, shell(`head -c 300000 /dev/zero &`))
	reader := p.Claim()
	defer reader.Close()
	total := 0
	for pauses := 2; ; pauses-- {
		chunk, err := reader.Next(t.Context())
		if errors.Is(err, io.EOF) {
			break
		}
		if total += len(chunk.Data); pauses > 0 {
			time.Sleep(1100 * time.Millisecond) // together past the limit; any length must pass
		}
	}
	if exit, _ := p.Exit(); total != size || exit.StillWriting {
		t.Errorf("got %d bytes, and %+v", total, exit)
	}
}

func TestTimeoutEndsAWriterThatOutlastsTheExit(t *testing.T) {
	t.Parallel()
	spec := shell(`(while :; do echo x; sleep 0.05; done) & echo $! >&2`)
	spec.Timeout = time.Second
	got := run(t, newEngine(t, patient), spec)
	if said := got.exit.StillWriting || got.exit.Reason == process.TimedOut; !said || alive(strings.TrimSpace(got.stderr)) {
		t.Errorf("got %+v", got)
	}
}
