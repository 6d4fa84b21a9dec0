//go:build linux

package local_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

func TestPause(t *testing.T) {
	h := newHost(t)
	testPause(t, h, h.create(client.Spec{}))
}

func testPause(t *testing.T, h *host, sb box) {
	ctx := t.Context()
	for round := range 5 {
		check(t, sb.Files().Write(ctx, fmt.Sprint("file", round), strings.NewReader("x")))
		check(t, sb.Pause(ctx))
		check(t, sb.Resume(ctx))
	}
	sb.expect("ls | wc -l", "5")

	// One job counts, and another is stopped by the workload itself.
	sb.run(`(while :; do echo >>count; done) >/dev/null 2>&1 & sleep 600 >/dev/null 2>&1 & echo $! >stopped; kill -STOP $!`)
	// A signal takes effect only once its process is scheduled.
	sb.run(`until [ "$(cut -d' ' -f3 /proc/$(cat stopped)/stat)" = T ]; do sleep 0.01; done`)
	waiting := sb.Command(ctx, "sh", "-c", "until [ -e go ]; do sleep 0.01; done")
	check(t, waiting.Start())
	count := func() int64 {
		info, err := os.Stat(h.state("sandboxes")[0] + "/changes/home/user/count")
		if err != nil {
			return 0
		}
		return info.Size()
	}
	for range rounds(20) {
		check(t, sb.Pause(ctx))
		check(t, sb.Resume(ctx))
	}
	check(t, sb.Pause(ctx))
	check(t, sb.Pause(ctx))
	before := count()
	if info, err := sb.Info(ctx); err != nil || info.State != provider.StatePaused {
		t.Errorf("%+v: %v", info, err)
	}
	if _, err := sb.Shell(ctx, "true"); !errors.Is(err, contract.ErrConflict) || !strings.Contains(err.Error(), "paused") {
		t.Errorf("a command in a paused sandbox: %v", err)
	}
	forks, err := sb.Fork(ctx, 1)
	check(t, err)
	box{forks[0], t}.expect("ls file* | wc -l", "5")
	check(t, forks[0].Kill(ctx))
	if count() != before {
		t.Error("a process ran during the pause")
	}
	check(t, sb.Resume(ctx))
	check(t, sb.Resume(ctx))
	testbed.Eventually(t, "more counting", func() bool { return count() > before })
	sb.expect("touch go; cut -d' ' -f3 /proc/$(cat stopped)/stat", "T")
	check(t, waiting.Wait())

	pids := h.processes()
	check(t, sb.Pause(ctx))
	check(t, sb.Kill(ctx))
	h.expectNothingLeft(pids)
}

func TestPauseLeavesATerminalsJobInTheForeground(t *testing.T) {
	sb := newHost(t).create(client.Spec{})
	sb.need("bash")
	terminal, err := sb.Terminal(t.Context(), client.TerminalOptions{Args: []string{"bash", "--norc", "-i"}, User: "root"})
	check(t, err)
	defer terminal.Close()
	fmt.Fprintln(terminal, "sh -c 'touch started; exec head -1 >typed'; exit")
	sb.run("until [ -e started ]; do sleep 0.01; done")
	for range rounds(20) {
		check(t, sb.Pause(t.Context()))
		check(t, sb.Resume(t.Context()))
	}
	fmt.Fprintln(terminal, "exit # for the job")
	if screen, err := io.ReadAll(terminal); err != nil || strings.Contains(string(screen), "Stopped") {
		t.Errorf("%v\n%s", err, screen)
	}
	sb.expect("cat typed", "exit # for the job")
}

// rounds is how often to repeat something that may fail only now and then.
func rounds(full int) int {
	if testing.Short() {
		return 2
	}
	return full
}
