package client_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

func TestOutputGoesOnAfterTheExit(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	// A loaded machine can keep the writer silent for long enough to end the output early.
	testbed.Eventually(t, "the filter's lines all come, or the result says that they did not", func() bool {
		result := must(sb.Shell(t.Context(), `exec > >(while read l; do echo "$(date +%T) $l"; done); seq 500`))
		return result.StillWriting != (strings.Count(string(result.Stdout), "\n") == 500)
	})
	testbed.Eventually(t, "an endless writer is reported", func() bool {
		return must(sb.Shell(t.Context(), `(while :; do echo x; sleep 0.01; done) &`)).StillWriting
	})
}

// unkept is a context whose deadline passes without ending it, as for a program that is stopped.
type unkept struct {
	context.Context
	deadline time.Time
}

func (u unkept) Deadline() (time.Time, bool) { return u.deadline, true }

func TestSandboxKeepsTheDeadline(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	soon := unkept{ctx, time.Now().Add(3 * time.Second)}
	detached := sb.Command(soon, "sleep", "601")
	check(t, detached.Start())
	check(t, detached.Detach())
	cmd := sb.Command(soon, "sh", "-c", "setsid sleep 600 & sleep 600")
	check(t, cmd.Start())
	cellErr := make(chan error)
	go func() {
		_, err := sb.RunCode(soon, client.Code{Language: "bash", Source: "sleep 602"})
		cellErr <- err
	}()

	exit, _ := errors.AsType[*client.ExitError](sb.Attach(t.Context(), cmd.ID(), 0).Run())
	if exit == nil || !strings.Contains(exit.Reason, "deadline") || running(t, sb, "sleep 600") != 0 {
		t.Errorf("the command ended with %v", exit)
	}
	testbed.Eventually(t, "the cell is interrupted", func() bool { return running(t, sb, "sleep 602") == 0 })
	if running(t, sb, "sleep 601") != 1 {
		t.Error("the deadline outlasted Detach")
	}
	cancel()
	expectError(t, <-cellErr, client.ErrCanceled)
}

func TestDetachObeysTheLimitsOfBackgroundCommands(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{Policy: []byte(`endpoints: {process_start: {limits: {max_processes: 2}, params: {deny_commands: [tail]}}}`)})
	startAndDetach := func(args ...string) (*client.Cmd, error) {
		cmd := sb.Command(t.Context(), args[0], args[1:]...)
		check(t, cmd.Start())
		return cmd, cmd.Detach()
	}
	_, err := startAndDetach("tail", "-f", "/dev/null")
	expectError(t, err, contract.ErrPolicyDenied)
	first := must(startAndDetach("sleep", "600"))
	check(t, sb.Command(t.Context(), "sleep", "600").Detach())
	_, err = startAndDetach("sleep", "600")
	expectError(t, err, contract.ErrProcessLimit, "2 processes")
	expectError(t, sb.Command(t.Context(), "sleep", "600").Detach(), contract.ErrProcessLimit)
	if n, tails := running(t, sb, "sleep 600"), running(t, sb, "tail -f /dev/null"); n != 2 || tails != 0 {
		t.Errorf("%d and %d are running", n, tails)
	}
	check(t, first.Signal(os.Kill))
	expectError(t, sb.Attach(t.Context(), first.ID(), 0).Run(), client.ErrExitStatus)
	must(startAndDetach("sleep", "600"))
}

func TestSandboxWorksAfterItsHomeIsRemoved(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	writes := map[string]string{"bash": "echo > made", "python": "open('made', 'w').close()", "javascript": "require('fs').writeFileSync('made', '')"}
	sh(t, sb, "rm -rf /home/user")
	if got := sh(t, sb, "echo ok; pwd"); got != "ok\n/home/user" {
		t.Errorf("got %q", got)
	}
	sh(t, sb, "rm -rf /home/user")
	if entries, err := sb.Files().List(t.Context(), "."); err != nil || len(entries) != 0 {
		t.Errorf("the listing gave %v, %v", entries, err)
	}
	sh(t, sb, "rm -rf /home/user")
	if _, err := sb.Server().FilesList(t.Context(), &abxv1.FilesListRequest{Path: "."}); err != nil {
		t.Errorf("the REST listing: %v", err)
	}
	for language, source := range writes {
		if program := map[string]string{"python": "python3", "javascript": "node"}[language]; program != "" {
			testbed.Need(t, program)
		}
		for range 2 { // in a new interpreter, and then in one whose directory has gone
			sh(t, sb, "rm -rf /home/user")
			if run := must(sb.RunCode(t.Context(), client.Code{Language: language, Source: source})); run.Error != nil {
				t.Errorf("%s: %v", language, run.Error)
			}
			sh(t, sb, "test -e /home/user/made")
		}
	}
}

func TestNamesThatAreNotUTF8(t *testing.T) {
	t.Parallel()
	const name = "caf\xe9"
	sb, ctx, local := create(t, client.Spec{}), t.Context(), filepath.Join(t.TempDir(), name)
	files := sb.Files()
	check(t, files.Mkdir(ctx, "d\xff"))
	events := must(files.Watch(ctx, "d\xff", client.WatchOptions{}))
	check(t, files.Write(ctx, "d\xff/"+name, strings.NewReader("kept")))
	for event, err := range events {
		if check(t, err); event.Name != name {
			t.Errorf("the watch saw %q", event.Name)
		}
		break
	}
	check(t, files.Download(ctx, "d\xff/"+name, local))
	check(t, files.Download(ctx, "d\xff", local+".d"))
	if a, b := must(os.ReadFile(local)), must(os.ReadFile(filepath.Join(local+".d", name))); string(a) != "kept" || string(b) != "kept" {
		t.Errorf("downloaded %q and %q", a, b)
	}
	check(t, files.Move(ctx, "d\xff/"+name, "d\xff/th\xe9"))
	if listed := must(files.List(ctx, "d\xff")); len(listed) != 1 || listed[0].Name() != "th\xe9" {
		t.Errorf("listed %q", listed)
	}
	check(t, files.Remove(ctx, "d\xff/th\xe9"))
	_, statErr := files.Stat(ctx, "d\xff/th\xe9")
	_, readErr := files.Read(ctx, "d\xff/th\xe9")
	if !errors.Is(statErr, fs.ErrNotExist) || !errors.Is(readErr, fs.ErrNotExist) {
		t.Errorf("after the removal: %v; %v", statErr, readErr)
	}
}
