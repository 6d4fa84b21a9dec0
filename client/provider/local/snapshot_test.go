//go:build linux

package local_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
)

func init() {
	roles["snapshot for ever"] = func(ctx context.Context) error {
		sb, err := client.Connect(ctx, os.Getenv("SANDBOX"))
		for err == nil {
			_, err = sb.Snapshot(ctx, nil)
		}
		return err
	}
}

func (b box) fork(count int) []box {
	b.t.Helper()
	forks, err := b.Fork(b.t.Context(), count)
	check(b.t, err)
	var boxes []box
	for _, fork := range forks {
		b.t.Cleanup(func() { fork.Close() })
		boxes = append(boxes, box{fork, b.t})
	}
	return boxes
}

func (b box) snapshot() string {
	b.t.Helper()
	snapshot, err := b.Snapshot(b.t.Context(), map[string]string{"of": b.ID()})
	check(b.t, err)
	return snapshot.ID
}

func TestForksAreIndependent(t *testing.T) {
	h := newHost(t)
	source := h.create(client.Spec{Env: map[string]string{"A": "1"}, Workdir: "/app", Metadata: map[string]string{"job": "7"}})
	source.run("echo prepared >file")
	forks := source.fork(3)
	source.run("echo source >>file")
	for i, fork := range forks {
		fork.run(fmt.Sprintf("echo %d >>file; touch only%[1]d", i))
	}
	source.expect("echo $(cat file; ls)", "prepared source file")
	check(t, source.Kill(t.Context()))
	for i, fork := range forks {
		fork.expect("echo $A $PWD $(cat file; ls)", fmt.Sprintf("1 /app prepared %d file only%[1]d", i))
		if info, err := fork.Info(t.Context()); err != nil || info.Metadata["job"] != "7" {
			t.Errorf("%+v: %v", info, err)
		}
		check(t, fork.Kill(t.Context()))
	}
	if left := h.state("snapshots"); len(left) > 0 {
		t.Errorf("the last fork left %v", left)
	}
	if _, err := h.create(client.Spec{}).Fork(t.Context(), 0); !errors.Is(err, contract.ErrInvalidArgument) {
		t.Errorf("no forks: %v", err)
	}
}

// inventory prints all that a snapshot must keep.
const inventory = `find . -mindepth 1 \( -type d -printf '%p %m %T@\n' -o -printf '%p %y %m %s %l %T@\n' \) | sort; find . -type f -size -9 | sort | xargs cat`

func TestSnapshotsKeepEveryKindOfChange(t *testing.T) {
	h := newHost(t)
	sb := h.create(client.Spec{})
	var first, firstInventory string
	for generation, change := range []string{
		`mkdir -p gone/sub emptied/sub tofile closed; for f in kept edited deleted todir gone/sub/f emptied/sub/f closed/f "$(printf 'caf\351')"; do echo 1 >"$f"; done
			ln kept twin; ln -s /etc/passwd link; mkfifo pipe; truncate -s 1T sparse; echo end >>sparse; chmod 0 closed/f closed; chmod 751 kept`,
		`[ kept -ef twin ]; echo 2 >>edited; rm -r deleted gone emptied tofile todir; mkdir emptied todir; echo 2 >tofile; echo 2 >emptied/new`,
		`echo 3 >emptied/newer; mkdir gone; echo 3 >deleted; rm link`,
		`true`,
	} {
		sb.run(change)
		want := sb.run(inventory, asRoot)
		id := sb.snapshot()
		check(t, sb.Kill(t.Context()))
		sb = h.create(client.Spec{Snapshot: id})
		sb.expect(inventory, want, asRoot)
		if generation == 0 {
			first, firstInventory = id, want
			continue
		}
		// The sandbox goes on, and is saved again, without the snapshot that it started from.
		check(t, h.DeleteSnapshot(t.Context(), id))
		if _, err := h.Create(t.Context(), client.Spec{Snapshot: id}); !errors.Is(err, contract.ErrResourceNotFound) {
			t.Errorf("a deleted snapshot: %v", err)
		}
	}
	check(t, sb.Kill(t.Context()))
	h.create(client.Spec{Snapshot: first}).expect(inventory, firstInventory, asRoot)
	for snapshot, err := range h.Snapshots(t.Context()) {
		if err != nil || snapshot.ID != first || snapshot.Metadata["of"] != snapshot.SandboxID || len(h.state("snapshots")) != 1 {
			t.Errorf("listed %+v among %v: %v", snapshot, h.state("snapshots"), err)
		}
	}
}

func TestSnapshotOfAnotherVersionIsRefused(t *testing.T) {
	h := newHost(t)
	id := h.create(client.Spec{}).snapshot()
	check(t, os.WriteFile(h.state("snapshots")[0]+"/manifest.json", []byte(`{"version": 2}`), 0o600))
	if _, err := h.Create(t.Context(), client.Spec{Snapshot: id}); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Error(err)
	}
	check(t, h.DeleteSnapshot(t.Context(), id))
}

func TestKilledSnapshotLeavesTheOthersWhole(t *testing.T) {
	for _, victim := range []string{"client", "supervisor"} {
		t.Run(victim, func(t *testing.T) {
			h := newHost(t)
			sb := h.create(client.Spec{})
			sb.run("for i in $(seq 500); do echo $i >$i; done")
			sb.snapshot()
			supervisor, err := os.FindProcess(h.processes()[0])
			check(t, err)
			taker := h.play("snapshot for ever", "SANDBOX="+sb.ID())
			check(t, taker.Start())
			testbed.Eventually(t, "a snapshot that is half written", func() bool {
				for _, dir := range h.state("snapshots") {
					if files, _ := os.ReadDir(dir + "/tree/home/user"); len(files) > 0 && len(files) < 400 {
						return true
					}
				}
				return false
			})
			if victim == "supervisor" {
				check(t, supervisor.Kill())
			} else {
				check(t, taker.Process.Kill())
				sb.expect("echo running again", "running again")
			}
			_ = taker.Wait()
			// A supervisor that lives may still finish the one that was asked for last.
			whole := map[string]bool{}
			testbed.Eventually(t, "the removal of the unfinished one", func() bool {
				for snapshot, err := range h.Snapshots(t.Context()) {
					if check(t, err); !whole[snapshot.ID] {
						h.create(client.Spec{Snapshot: snapshot.ID}).expect("cat * | sort -nu | wc -l", "500")
						whole[snapshot.ID] = true
					}
				}
				h.list()
				return len(whole) > 0 && len(h.state("snapshots")) == len(whole)
			})
		})
	}
}
