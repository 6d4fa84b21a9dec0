package microvm

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

func TestMonitorGoesOnAfterALateReply(t *testing.T) {
	ours, qemu, err := socketPair()
	check(t, err)
	defer ours.Close()
	defer qemu.Close()
	m := newMonitor(ours)
	m.timeout = 100 * time.Millisecond
	fmt.Fprint(qemu, `{"id": 1, "return": `)
	if err := m.run("slow", none{}); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v", err)
	}

	m.timeout = time.Minute
	fmt.Fprint(qemu, `"late"}`+"\n"+`{"event": "STOP"}`+"\n"+`{"id": 2, "return": "own"}`+"\n")
	var got string
	if err := m.call("next", none{}, nil, &got); err != nil || got != "own" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestSilentGuestCannotKeepAHostPortOpen(t *testing.T) {
	l, err := newLink()
	check(t, err)
	defer l.close()
	q := &qemu{running: t.Context()}
	l.qemu.Store(q)
	v := &vm{qemu: q, link: l, hostPorts: []uint16{5432, 8080}}
	check(t, v.SetHostPorts([]uint16{8080}))
	order, err := bufio.NewReader(l.theirs[0]).ReadString('\n')
	if err != nil || !strings.Contains(order, `"HostPorts":[8080]`) {
		t.Errorf("the guest was told %q, %v", order, err)
	}
}

func TestKernelOfALaterSetupIsFound(t *testing.T) {
	all := t.TempDir()
	for _, name := range []string{"old", "new"} {
		check(t, errors.Join(os.Mkdir(filepath.Join(all, name), 0o700), os.WriteFile(filepath.Join(all, name, control.KernelFile), []byte(name), 0o600)))
	}
	check(t, os.Symlink("new", filepath.Join(all, control.SystemLink)))
	d := &controlv1.LocalLaunch{Microvm: &controlv1.MicroVM{SystemDir: filepath.Join(all, "old")}}
	for _, want := range []string{"old", "new"} {
		if got, err := os.ReadFile(filepath.Join(systemDir(d), control.KernelFile)); string(got) != want {
			t.Errorf("got the kernel %q, %v", got, err)
		}
		check(t, os.RemoveAll(filepath.Join(all, "old")))
	}
}

// A server reads a policy's tokens once, so one that is resumed would go on admitting the old one.
func TestAnotherTokenOfAPolicyNeedsABoot(t *testing.T) {
	const policy = "auth: {tokens: [{id: ci, token_env: CI_KEY, scopes: [read]}]}"
	for _, base := range []*controlv1.Launch{{Policy: []byte(policy)}, {Env: map[string]string{"ABX_SERVER_POLICY": policy}}} {
		with := func(key, other string) shape {
			env := map[string]string{"CI_KEY": key, "OTHER": other, "ABX_SERVER_POLICY": base.GetEnv()["ABX_SERVER_POLICY"]}
			return shape{Settings: serverSettings(&controlv1.Launch{Policy: base.GetPolicy(), Env: env})}
		}
		if got := with("old", "a").obstacle(with("new", "a")); !strings.Contains(got, "CI_KEY") {
			t.Errorf("another token gave %q", got)
		}
		if got := with("old", "a").obstacle(with("old", "b")); got != "" {
			t.Errorf("another variable gave %q", got)
		}
	}
}

func TestFullDiskOfTheHostIsNamed(t *testing.T) {
	for _, cause := range []error{os.NewSyscallError("copy_file_range", unix.ENOSPC), errors.New("its QEMU failed: Could not resize image: No space left on device")} {
		if err := startError(cause); !errors.Is(err, contract.ErrDiskFull) || !strings.Contains(contract.AsError(err).Suggestion, "ABX_HOME") {
			t.Errorf("%v gave %v", cause, err)
		}
	}
}

// stalledQEMU is a monitor whose guest runs again after this many tries of its write.
func stalledQEMU(t *testing.T, tries int) *qemu {
	ours, theirs, err := socketPair()
	check(t, err)
	t.Cleanup(func() { ours.Close() })
	go func() {
		defer theirs.Close()
		var command struct {
			Execute string
			ID      int
		}
		for commands := json.NewDecoder(theirs); commands.Decode(&command) == nil; {
			if command.Execute == "cont" {
				tries--
			}
			fmt.Fprintf(theirs, `{"id": %d, "return": {"status": %q}}`+"\n", command.ID, map[bool]string{true: "io-error", false: "running"}[tries > 0])
		}
	}()
	return &qemu{monitor: newMonitor(ours), running: t.Context()}
}

func TestGuestWaitsForRoomOnTheHost(t *testing.T) {
	q := stalledQEMU(t, 1)
	v := &vm{qemu: q}
	check(t, v.Pause(t.Context()))
	if err := v.Save(t.Context(), t.TempDir()); !errors.Is(err, contract.ErrDiskFull) {
		t.Errorf("a snapshot gave %v", err)
	}
	if q.retryWrite(); !q.isStalled() {
		t.Error("a paused guest was let run")
	}
	if check(t, v.Resume()); q.isStalled() {
		t.Error("a resumed guest stands still")
	}

	q = stalledQEMU(t, 1)
	reported := make(chan string, 1)
	q.reportStall.Store(new(func(message string) { reported <- message }))
	go q.watchStalls()
	if message := <-reported; !strings.Contains(message, "disk was full") || q.isStalled() {
		t.Errorf("got %q", message)
	}
}
