package memory_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/memory"
)

const mib = 1 << 20

func TestCallsThatEachNeedMoreThanTheBudgetAllFinish(t *testing.T) {
	const calls, steps, step = 50, 16, mib / 4
	budget := memory.NewBudget(mib, 10*mib)
	var used atomic.Int64
	var all sync.WaitGroup
	for range calls {
		all.Go(func() {
			ctx, lease := budget.Lease(t.Context())
			defer lease.End()
			for range steps {
				if err := lease.Grow(ctx, step); err != nil {
					t.Error(err)
				}
				// The budget, the one call that overdraws it, and what the others in it have for free.
				if now := used.Add(step); now > 2*mib+steps*step {
					t.Errorf("%d bytes are in use", now)
				}
			}
			used.Add(-steps * step)
		})
	}
	all.Wait()
}

func TestOnlyLargeCallsWait(t *testing.T) {
	budget := memory.NewBudget(mib, 10*mib)
	ctx, hog := budget.Lease(t.Context())
	if err := hog.Grow(ctx, 10*mib); err != nil {
		t.Fatal(err)
	}
	if err := hog.Grow(ctx, 1); !errors.Is(err, contract.ErrPayloadTooLarge) {
		t.Errorf("past the most for one call: %v", err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, other := budget.Lease(ended)
	if err := other.Grow(ended, 1000); err != nil {
		t.Errorf("a small call: %v", err)
	}
	if err := other.Grow(ended, mib); !errors.Is(err, context.Canceled) || other.TryGrow(mib/4) {
		t.Errorf("a large call: %v", err)
	}
	if hog.End(); !other.TryGrow(mib / 4) {
		t.Error("the memory did not come back")
	}
}

func TestSpoolMovesToAFileWithoutAName(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	ctx, lease := memory.NewBudget(mib, 10*mib).Lease(t.Context())
	spool := memory.NewSpool(ctx)
	defer spool.Close()
	want := make([]byte, 4*mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	for at := 0; at < len(want); at += 4096 {
		if _, err := spool.Write(want[at : at+4096]); err != nil {
			t.Fatal(err)
		}
	}
	got, err := spool.Bytes()
	if left, _ := os.ReadDir(dir); err != nil || !bytes.Equal(got, want) || lease.Large() || len(left) > 0 {
		t.Errorf("got %d bytes, %v; in memory: %t; files: %v", len(got), err, lease.Large(), left)
	}
}
