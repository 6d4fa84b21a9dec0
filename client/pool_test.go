package client_test

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func TestPool(t *testing.T) {
	t.Parallel()
	ctx, c, label := t.Context(), must(client.New(client.Options{})), map[string]string{"pool": t.Name()}
	listed := func() (infos []client.Info) {
		for info, err := range c.List(ctx, client.Filter{Metadata: label}) {
			infos = append(infos, must(info, err))
		}
		return infos
	}
	pool := must(c.NewPool(client.Spec{Lifetime: time.Hour, Env: map[string]string{"A": "b"}, Metadata: label}, 3))
	defer pool.Close()
	testbed.Eventually(t, "the pool is full", func() bool { return pool.Ready() == 3 })
	waiting := listed()
	for _, info := range waiting {
		if left := time.Until(info.Deadline); left > 15*time.Second {
			t.Errorf("if this program died, %s would stay for %v", info.ID, left)
		}
	}
	testbed.Eventually(t, "a lifetime is renewed", func() bool {
		time.Sleep(50 * time.Millisecond) // to leave the processor to other tests
		return slices.ContainsFunc(listed(), func(info client.Info) bool {
			return info.ID == waiting[0].ID && info.Deadline.After(waiting[0].Deadline)
		})
	})

	// More callers than the pool has sandboxes, one of which has ended.
	check(t, c.Kill(ctx, waiting[1].ID))
	taken := make([]*client.Sandbox, 6)
	var callers sync.WaitGroup
	for i := range taken {
		callers.Go(func() { taken[i] = must(pool.Get(ctx)) })
	}
	callers.Wait()
	testbed.Eventually(t, "the pool is full again", func() bool { return pool.Ready() == 3 })
	check(t, pool.Close())
	if left := listed(); len(left) != len(taken) {
		t.Errorf("%d sandboxes are left, of which %d were taken", len(left), len(taken))
	}
	for _, sb := range taken {
		if got := sh(t, sb, "ls; touch used; echo $A"); got != "b" || time.Until(must(sb.Info(ctx)).Deadline) < 50*time.Minute {
			t.Errorf("%s gave %q, and ends at %v", sb, got, must(sb.Info(ctx)).Deadline)
		}
		defer sb.Kill(ctx)
	}
	if !slices.ContainsFunc(taken, func(sb *client.Sandbox) bool { return sb.ID() == waiting[0].ID }) {
		t.Errorf("%s was ready, and was not handed out", waiting[0].ID)
	}
	_, err := pool.Get(ctx)
	expectError(t, err, client.ErrCanceled, "closed")
}

func TestAPoolReportsWhatItCannotCreate(t *testing.T) {
	t.Parallel()
	warnings := make(chan string, 10)
	c := must(client.New(client.Options{Warn: func(warning string) { warnings <- warning }}))
	for size, spec := range map[int]client.Spec{0: {}, 1001: {}, 1: {RetryKey: "job"}, 2: {Lifetime: -1}} {
		_, err := c.NewPool(spec, size)
		expectError(t, err, client.ErrInvalidArgument)
	}
	pool := must(c.NewPool(client.Spec{Template: "missing"}, 1))
	defer pool.Close()
	if warning := <-warnings; !strings.Contains(warning, "missing") {
		t.Errorf("got %q", warning)
	}
	_, err := pool.Get(t.Context())
	expectError(t, err, client.ErrTemplateNotFound)
}

func ExamplePool() {
	ctx := context.Background()
	pool, err := client.NewPool(client.Spec{Lifetime: time.Minute}, 2)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	for _, task := range []string{"echo one | tee note", "cat note 2>/dev/null || echo fresh"} {
		sb, err := pool.Get(ctx)
		if err != nil {
			log.Fatal(err)
		}
		result, _ := sb.Shell(ctx, task)
		fmt.Printf("%s", result.Stdout)
		sb.Kill(ctx)
	}
	// Output:
	// one
	// fresh
}
