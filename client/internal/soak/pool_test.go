//go:build linux && !race

package soak

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

const poolSize = 4

var pooledSpec = client.Spec{Lifetime: time.Hour}

// Each pool is closed by one of its clients while the others are in Get, and refills are under way.
func TestPools(t *testing.T) {
	h, ctx := newHost(t, t.TempDir()), t.Context()
	pools, gets := size(2, 15), size(16, 100)
	var seen sync.Map
	for range pools {
		pool := must(h.NewPool(pooledSpec, poolSize))
		t.Cleanup(func() { pool.Close() })
		testbed.Eventually(t, "a full pool", func() bool { return pool.Ready() == poolSize })
		together(t, gets, func(n int) error {
			if n == gets {
				return pool.Close()
			}
			sb, err := pool.Get(ctx)
			if err != nil {
				if errors.Is(err, client.ErrCanceled) {
					return nil // counted below
				}
				return err
			}
			if _, again := seen.LoadOrStore(sb.ID(), true); again {
				err = fmt.Errorf("%s was handed out twice", sb.ID())
			}
			// mkdir fails in a sandbox that has been used.
			return errors.Join(err, sb.Command(ctx, "mkdir", "taken").Run(), sb.Kill(ctx))
		})
		_, err := pool.Get(ctx)
		check(t, expect(err, client.ErrCanceled))
		if left := h.count(); left != 0 {
			t.Fatalf("%d sandboxes are left after Close", left)
		}
	}
	handedOut := 0
	for range seen.Range {
		handedOut++
	}
	if t.Logf("%d pools handed out %d sandboxes", pools, handedOut); handedOut < pools*(gets-8) {
		t.Error("only a Get that meets the Close may fail")
	}
}

// bePool fills a pool and uses half of it, so that a kill finds some sandboxes waiting and some being made.
func bePool() error {
	pool, err := client.NewPool(pooledSpec, poolSize)
	if err != nil {
		return err
	}
	for pool.Ready() < poolSize {
		time.Sleep(time.Millisecond)
	}
	var taken []*client.Sandbox
	for range poolSize / 2 {
		taken = append(taken, must(pool.Get(context.Background())))
	}
	for _, sb := range taken {
		must(0, sb.Kill(context.Background()))
	}
	fmt.Println("refilling")
	time.Sleep(time.Hour)
	return errors.New("nobody killed this program")
}

// The short form does not wait the 15 seconds for which the sandboxes outlive their program.
func TestKilledPools(t *testing.T) {
	h, kills := newHost(t, t.TempDir()), size(2, 30)
	for range kills {
		cmd := self("pool")
		cmd.Env, cmd.Stdout = append(cmd.Env, "ABX_HOME="+h.home), nil
		output := bufio.NewReader(must(cmd.StdoutPipe()))
		check(t, cmd.Start())
		said, _ := output.ReadString('\n')
		time.Sleep(rand.N(50 * time.Millisecond))
		check(t, cmd.Process.Kill())
		if _ = cmd.Wait(); said != "refilling\n" {
			t.Fatalf("the program failed by itself: %s", said)
		}
	}
	waiting := 0
	for info, err := range h.List(t.Context(), client.Filter{}) {
		check(t, err)
		if waiting++; time.Until(info.Deadline) > 2*time.Minute {
			t.Errorf("%s would stay until %v", info.ID, info.Deadline)
		}
	}
	if t.Logf("%d programs were killed, and left %d sandboxes waiting", kills, waiting); waiting == 0 {
		t.Error("no sandbox was waiting")
	}
	settle(t, func() error {
		if !*full {
			h.killAll()
		}
		return none(others())
	})
	h.count() // sweeps what a create that was cut short has left
}
