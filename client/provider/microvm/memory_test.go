//go:build linux && amd64

package microvm_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/microvm"
	"github.com/agent-sandbox-go/abx/contract"
)

// startCounter leaves a process that adds each line of /tmp/add to a sum, which is only in its memory.
func (b box) startCounter() {
	b.run("mkfifo /tmp/add /tmp/sum")
	check(b.t, b.Command(b.t.Context(), "sh", "-c", `sum=0; while read more </tmp/add; do sum=$((sum+more)); echo $sum >/tmp/sum; done`).Start())
}

func (b box) expectSum(add, want int) {
	b.t.Helper()
	b.expect(fmt.Sprintf("echo %d >/tmp/add; cat /tmp/sum", add), strconv.Itoa(want))
}

func (b box) cell(source string) string {
	b.t.Helper()
	result, err := b.RunCode(b.t.Context(), client.Code{Source: source})
	check(b.t, err)
	return result.Text()
}

func (b box) admits(token string) bool {
	route, _ := b.ServerRoute()
	request, err := http.NewRequestWithContext(b.t.Context(), http.MethodPost, route.URL+"/process.Process/List", strings.NewReader("{}"))
	check(b.t, err)
	request.Header = http.Header{"Content-Type": {"application/json"}, "X-Access-Token": {token}}
	conn, err := route.Dial(b.t.Context())
	check(b.t, err)
	defer conn.Close()
	check(b.t, request.Write(conn))
	reply, err := http.ReadResponse(bufio.NewReader(conn), request)
	check(b.t, err)
	return reply.StatusCode == http.StatusOK
}

func TestForksGoOnIndependently(t *testing.T) {
	t.Parallel()
	source := create(t, client.Spec{})
	source.startCounter()
	source.expectSum(40, 40)
	source.cell("import os, time\nx = 100")
	terminal, err := source.Terminal(t.Context(), client.TerminalOptions{})
	check(t, err)
	typeInto(t, terminal, "kept=warm; echo $kept-up", "warm-up")

	all, began := append(source.fork(3), source), time.Now()
	_, sourceToken := source.ServerRoute()
	seen := map[string]bool{}
	for i, sb := range all {
		_, token := sb.ServerRoute()
		// The cell's is the first draw in this copy, and is made by a process from before the fork.
		for _, own := range []string{sb.cell("os.urandom(16).hex()"), sb.run("head -c 16 /dev/urandom | sha256sum"), token} {
			if seen[own] {
				t.Errorf("two copies have %q", own)
			}
			seen[own] = true
		}
		if !sb.admits(token) || sb.admits(sourceToken) != (sb == source) {
			t.Errorf("copy %d admits the wrong tokens", i)
		}
		sb.expectSum(i+1, 41+i)
		sb.cell(fmt.Sprint("x += ", i))
		sb.expect("echo $(hostname) $(cat /etc/hostname)", bare(sb.ID())+" "+bare(sb.ID()))
		if now, _ := strconv.ParseInt(sb.cell("int(time.time())"), 10, 64); now < began.Unix()-1 || now > time.Now().Unix()+1 {
			t.Errorf("copy %d has the time %d, and the forks were made at %d", i, now, began.Unix())
		}
	}
	for i, sb := range all {
		sb.expectSum(0, 41+i)
		if got := sb.cell("x"); got != strconv.Itoa(100+i) {
			t.Errorf("copy %d has x = %s", i, got)
		}
	}
	again, err := all[0].AttachTerminal(t.Context(), terminal.ID(), terminal.Offset())
	check(t, err)
	typeInto(t, again, "echo $kept-fork", "warm-fork")
	typeInto(t, terminal, "echo $kept-source", "warm-source")
	if record := all[0].record(); strings.Contains(record, "mkfifo") || !strings.Contains(record, "sha256sum") {
		t.Errorf("a fork's record is not its own:\n%s", record)
	}
}

// A fork can catch the server with a child that is frozen before it has become its command.
func TestForkWhileCommandsStart(t *testing.T) {
	t.Parallel()
	source := create(t, client.Spec{})
	busy, stop := context.WithCancel(t.Context())
	var starters sync.WaitGroup
	defer starters.Wait()
	defer stop()
	for range 4 {
		starters.Go(func() {
			for busy.Err() == nil {
				_ = source.Command(busy, "true").Run() // only its start matters
			}
		})
	}
	for range 2 {
		source.run("true")
		source.fork(1)[0].expect("echo own", "own")
	}
}

func typeInto(t *testing.T, terminal *client.Terminal, line, want string) {
	t.Helper()
	_, err := io.WriteString(terminal, line+"\n")
	check(t, err)
	for shown, buffer := "", make([]byte, 4096); !strings.Contains(shown, want); {
		n, err := terminal.Read(buffer)
		check(t, err)
		shown += string(buffer[:n])
	}
}

func TestSnapshotOutlivesItsSource(t *testing.T) {
	t.Parallel()
	source := create(t, client.Spec{Env: map[string]string{"OLD": "source"}})
	source.startCounter()
	source.expectSum(7, 7)
	source.run("echo saved >state")
	snapshot := source.snapshot()
	if !snapshot.Memory {
		t.Error("the snapshot does not say that it holds memory")
	}
	source.expectSum(1, 8)
	check(t, source.Kill(t.Context()))

	restored := create(t, client.Spec{Snapshot: snapshot.ID, Env: map[string]string{"NEW": "copy", "PATH": "/opt/bin:/usr/bin"}})
	restored.expectSum(0, 7)
	restored.expect(`echo $(cat state) ${OLD-unset} $NEW ${PATH%%:*} $(sudo id -u)`, "saved unset copy /opt/bin 0")
	// A copy of a copy has the changes of both.
	restored.expectSum(2, 9)
	restored.run("echo again >>state")
	second := restored.fork(1)[0]
	second.expectSum(0, 9)
	second.expect("sudo sh -c 'echo 3 >/proc/sys/vm/drop_caches'; cat state", "saved\nagain")

	_, err := newClient(t).Create(t.Context(), client.Spec{Snapshot: snapshot.ID, Resources: client.Resources{DiskMiB: 64}})
	testbed.ExpectError(t, err, client.ErrFeatureNotSupported, "disk of 10240 MiB")
}

func TestSnapshotThatCannotBeResumedOpensWithItsFiles(t *testing.T) {
	t.Parallel()
	source := create(t, startedSpec)
	source.startCounter()
	source.run("echo 'never synced' >state")
	snapshot := source.snapshot()
	path := state("snapshots", bare(snapshot.ID), "machine.json")
	rewrite := func(key, value string) {
		content, err := os.ReadFile(path)
		check(t, err)
		var fields map[string]json.RawMessage
		check(t, json.Unmarshal(content, &fields))
		fields[key] = json.RawMessage(value)
		content, err = json.Marshal(fields)
		check(t, err)
		check(t, os.WriteFile(path, content, 0o600))
	}

	rewrite("qemu", `"2.12"`)
	opened := create(t, client.Spec{Snapshot: snapshot.ID})
	opened.expect(`cat state; ps | grep -c 'sum[=]0' || true`, "never synced\n0")
	opened.refuses("sudo id", "forbids root")
	opened.run("echo off the record")
	if record := opened.record(); strings.Contains(record, "off the record") {
		t.Errorf("the source's setting is lost:\n%s", record)
	}
	if warnings := opened.warnings(); !strings.Contains(warnings, "not resumed") || !strings.Contains(warnings, "QEMU 2.12") {
		t.Errorf("the warnings are %q", warnings)
	}

	rewrite("version", "2")
	_, err := newClient(t).Create(t.Context(), client.Spec{Snapshot: snapshot.ID})
	testbed.ExpectError(t, err, client.ErrProvider, "format version 2")
}

func TestPausedSandboxIsOnDisk(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	sb.startCounter()
	sb.expectSum(5, 5)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		check(t, sb.Pause(t.Context()))
		info, err := sb.Info(t.Context())
		check(t, err)
		if running := qemusIn(sb.dir()); len(running) > 0 || info.Usage.MemoryBytes != 0 || info.Usage.DiskBytes == 0 {
			t.Errorf("a paused sandbox has the processes %v, and uses %+v", running, info.Usage)
		}
		// A power cut and a shutdown leave the directory with no process.
		check(t, syscall.Kill(supervisorsIn(sb.dir())[0], signal))
		testbed.Eventually(t, "the supervisor's end", func() bool { return len(supervisorsIn(sb.dir())) == 0 })
		isListed := false
		for listed, err := range newClient(t).List(t.Context(), client.Filter{}) {
			check(t, err)
			isListed = isListed || listed.ID == sb.ID() && listed.State == provider.StatePaused && listed.CreatedAt.Equal(info.CreatedAt)
		}
		if !isListed {
			t.Fatalf("after %v it is not listed as paused", signal)
		}
		check(t, sb.SetLifetime(t.Context(), patience))
		check(t, sb.Resume(t.Context()))
		sb.expectSum(0, 5)
	}
	if record := sb.record(); strings.Count(record, "was created") != 1 || strings.Count(record, "mkfifo") != 2 {
		t.Errorf("the record is:\n%s", record)
	}

	check(t, sb.Pause(t.Context()))
	sb.fork(1)[0].expectSum(1, 6)
	check(t, sb.SetLifetime(t.Context(), 3*time.Second))
	for _, supervisor := range supervisorsIn(sb.dir()) {
		_ = syscall.Kill(supervisor, syscall.SIGKILL) // on a slow host, the deadline has come first
	}
	testbed.Eventually(t, "its removal", func() bool { return sweep(t) && isGone(sb.dir()) })
	sb.awaitEnd("it reached its deadline")
}

func TestPauseCanKeepOnlyTheFiles(t *testing.T) {
	t.Parallel()
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	sb := create(t, client.Spec{Lifecycle: client.Lifecycle{PauseAtDeadline: true, DropMemory: true}})
	before := sb.run("echo kept >state; " + bootID)
	p, err := microvm.New(microvm.Options{})
	check(t, err)
	testbed.ExpectError(t, p.DropMemory(t.Context(), bare(sb.ID())), contract.ErrConflict, "not paused")
	check(t, sb.SetLifetime(t.Context(), time.Millisecond))
	testbed.Eventually(t, "its pause", func() bool {
		info, err := sb.Info(t.Context())
		return err == nil && info.State == provider.StatePaused
	})
	check(t, sb.Resume(t.Context()))
	if after := sb.run("grep -q kept state; " + bootID); after == before || !strings.Contains(sb.warnings(), "without its memory") {
		t.Errorf("it has the boot id %s again, or no warning: %q", after, sb.warnings())
	}
}

// sweep lists the sandboxes, which clears away those that have died.
func sweep(t *testing.T) bool {
	for _, err := range newClient(t).List(t.Context(), client.Filter{}) {
		check(t, err)
	}
	return true
}

// Output that is under way in both directions is exact across a snapshot and a pause.
func TestStreamsSurviveSnapshotsAndPauses(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	cat := sb.Command(t.Context(), "cat")
	in, err := cat.StdinPipe()
	check(t, err)
	var echoed bytes.Buffer
	cat.Stdout = &echoed
	check(t, cat.Start())

	sent, source := sha256.New(), rand.NewChaCha8([32]byte{1})
	interrupted := make(chan error)
	go func() {
		snapshot, err := sb.Snapshot(t.Context(), nil)
		if err == nil {
			err = newClient(t).DeleteSnapshot(t.Context(), snapshot.ID)
		}
		interrupted <- err
	}()
	for isDone := false; !isDone; {
		_, err := io.CopyN(io.MultiWriter(in, sent), source, 256<<10)
		check(t, err)
		select {
		case err := <-interrupted:
			check(t, err)
			isDone = true
		default:
		}
	}
	check(t, sb.Pause(t.Context()))
	check(t, sb.Resume(t.Context()))
	_, err = io.CopyN(io.MultiWriter(in, sent), source, 256<<10)
	check(t, err)
	check(t, in.Close())
	check(t, cat.Wait())
	if got := sha256.Sum256(echoed.Bytes()); !bytes.Equal(got[:], sent.Sum(nil)) {
		t.Errorf("the %d bytes that came back differ from those that were sent", echoed.Len())
	}
}

// startedSpec has all that a server reads only when it starts. The tests that need any of it share its boot.
var startedSpec = client.Spec{Policy: []byte("allow_root: false"), Env: map[string]string{
	"ABX_SERVER_START_CMD": "echo $GREETING $(cat /proc/sys/kernel/random/uuid) >/tmp/draft; mv /tmp/draft /tmp/started; exec sleep 1d",
	"ABX_SERVER_READY_CMD": "test -f /tmp/started", "GREETING": "hello", "ABX_RECORD": "off",
}}

func TestStartCommandRunsOnceForManyCreates(t *testing.T) {
	t.Parallel()
	first, second := create(t, startedSpec), create(t, startedSpec)
	started := first.run("cat /tmp/started")
	if !strings.HasPrefix(started, "hello ") {
		t.Errorf("the start command wrote %q", started)
	}
	second.expect("cat /tmp/started; ps | grep -c 'slee[p] 1d'", started+"\n1")
}

// Sandboxes that start from one boot may belong to strangers.
func TestBootHasNothingOfItsFirstSandbox(t *testing.T) {
	t.Parallel()
	const private = "only-for-the-first-sandbox"
	sb := create(t, client.Spec{Env: map[string]string{"PRIVATE": private}, Resources: client.Resources{MemoryMiB: 64, DiskMiB: 16, Processes: 20}})
	_, token := sb.ServerRoute()
	memory, err := os.ReadFile(fmt.Sprintf("/proc/%d/fd/0", qemusIn(sb.dir())[0]))
	check(t, err)
	if !bytes.Contains(memory, []byte("template")) {
		t.Fatal("this is not the boot's memory")
	}
	for _, secret := range []string{private, token, bare(sb.ID())} {
		if bytes.Contains(memory, []byte(secret)) {
			t.Errorf("the boot's memory has %q", secret)
		}
	}

	// The boot of these sizes is this test's own, so they are checked here too.
	sb.refuses("dd if=/dev/zero of=big bs=1M count=32", "No space left")
	sb.refuses("rm big; sh -c 'for i in $(seq 40); do sleep 5 & done'", "fork")
	_, _ = sb.Shell(t.Context(), "killall sleep; tail /dev/zero")
	check(t, sb.Kill(t.Context()))
	if record := sb.record(); !strings.Contains(record, "tail /dev/zero") || !strings.Contains(record, "memory") || !strings.HasSuffix(record, "it was killed\n") {
		t.Errorf("the record is:\n%s", record)
	}
}
