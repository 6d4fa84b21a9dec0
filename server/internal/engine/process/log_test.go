package process_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

const smallLog = 128 << 10

func awaitFullWindow(t *testing.T, p *process.Process) {
	t.Helper()
	testbed.Eventually(t, "the window fills", func() bool { _, end := p.Retained(); return end > p.Window()/4 })
}

func TestOwnerResumesAnywhere(t *testing.T) {
	engine := newEngine(t, process.Options{LogBytes: smallLog})
	p := start(t, engine, shell(`seq 300000 & seq 200000 >&2; wait`))
	random := rand.New(rand.NewPCG(1, 2))
	got := map[process.Stream][]byte{}
	var offset int64
	for done := false; !done; {
		// The owner is cut off after part of a chunk, and comes back for the rest.
		reader := p.Own(offset)
		chunk, err := reader.Next(t.Context())
		if done = errors.Is(err, io.EOF); !done {
			if err != nil || chunk.Offset != offset {
				t.Fatalf("at %d: got offset %d, %v", offset, chunk.Offset, err)
			}
			kept := 1 + random.IntN(len(chunk.Data))
			got[chunk.Stream], offset = append(got[chunk.Stream], chunk.Data[:kept]...), offset+int64(kept)
		}
		reader.Close()
	}
	if string(got[process.Stdout]) != numbers(300000) || string(got[process.Stderr]) != numbers(200000) {
		t.Error("the streams differ from what was written")
	}
}

func TestUnacknowledgedOutputSlowsOnlyItsCommand(t *testing.T) {
	engine := newEngine(t, process.Options{LogBytes: smallLog})
	p := start(t, engine, shell(`seq 500000`))
	owner := p.Own(0)
	defer owner.Close()
	awaitFullWindow(t, p)
	if got := run(t, engine, shell(`seq 500000`)); got.stdout != numbers(500000) {
		t.Error("another command lost output")
	}
	if first, end := p.Retained(); !p.Running() || first != 0 || end > 1<<20 {
		t.Fatalf("with nothing acknowledged the log has %d to %d, running: %v", first, end, p.Running())
	}
	var got []byte
	for {
		chunk, err := owner.Next(t.Context())
		if err != nil {
			break
		}
		got = append(got, chunk.Data...)
		p.Acknowledge(owner.Offset())
	}
	if string(got) != numbers(500000) {
		t.Errorf("got %d bytes", len(got))
	}
}

func TestWithoutAnOwnerTheOldestBytesGo(t *testing.T) {
	for name, release := range map[string]func(*process.Process){
		"detached":      (*process.Process).Detach,
		"cut off":       func(p *process.Process) { p.Own(0).Close() },
		"never came":    func(*process.Process) {},
		"holder leaves": func(p *process.Process) { p.Claim().Close() },
	} {
		t.Run(name, func(t *testing.T) {
			p := start(t, newEngine(t, process.Options{LogBytes: smallLog, OwnerGrace: 20 * time.Millisecond}), shell(`seq 200000`))
			stalled := p.Follow(0)
			release(p)
			<-p.Done()
			got, dropped := readAll(t, stalled)
			if want := numbers(200000); len(got) != smallLog || want[dropped:] != string(got) {
				t.Errorf("got %d bytes after a gap of %d", len(got), dropped)
			}
		})
	}
}

func TestBudgetIsSharedAndFinishedCommandsGiveWayFirst(t *testing.T) {
	const budget, each = 2 << 20, 600000
	engine := newEngine(t, process.Options{Budget: budget})
	printer := process.Spec{Argv: []string{"sh", "-c", "head -c 600000 /dev/zero; cat"}, Stdin: true}
	running := start(t, engine, printer)
	testbed.Eventually(t, "the output is there", func() bool { _, end := running.Retained(); return end == each })
	printer.Stdin = false
	held := start(t, engine, shell("head -c 100000 /dev/zero"))
	<-held.Done()
	for range 8 {
		<-start(t, engine, printer).Done()
	}
	var total int64
	for _, p := range engine.List() {
		first, end := p.Retained()
		total += end - first
		if (p == running || p == held) && first != 0 {
			t.Errorf("%q lost %d bytes", p.Spec().Argv, first)
		}
	}
	if total > budget {
		t.Errorf("%d bytes are retained", total)
	}
	if got, dropped := readAll(t, engine.List()[2].Follow(0)); len(got) != 0 || dropped != each {
		t.Errorf("the oldest finished command gave %d bytes and a gap of %d", len(got), dropped)
	}
}

func TestDaemonCutsNothingFromASlowReader(t *testing.T) {
	for name, terminal := range map[string]*process.Size{"pipe": nil, "terminal": {Cols: 80, Rows: 24}} {
		t.Run(name, func(t *testing.T) {
			// The window is full after "a", so the rest waits in the kernel until long after the exit.
			spec := shell(`trap '' HUP; stty -echo 2>/dev/null; sleep 600 & printf a; read _; head -c 9000 /dev/zero`)
			spec.Terminal, spec.Stdin = terminal, true
			p := start(t, newEngine(t, process.Options{LogBytes: 1}), spec)
			reader := p.Claim()
			awaitFullWindow(t, p)
			if err := p.WriteInput(t.Context(), 0, []byte("\n")); err != nil {
				t.Fatal(err)
			}
			testbed.Eventually(t, "the shell exits", func() bool { return p.Signal(0) != nil })
			time.Sleep(150 * time.Millisecond) // past the grace; any length must pass
			if got, _ := readAll(t, reader); string(got) != "a"+strings.Repeat("\x00", 9000) {
				t.Errorf("got %d bytes", len(got))
			}
		})
	}
}
