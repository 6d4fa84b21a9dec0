//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/e2b"
	"github.com/agent-sandbox-go/abx/client/provider/local"
)

// startService runs `abx serve` with room for many sandboxes, and returns a client of it. stop kills every sandbox under home.
func (b *bench) startService(home string, flags ...string) (c *client.Client, stop func(), err error) {
	const key = "bench-bench-bench"
	if _, err := os.Stat(b.path("abx")); err != nil {
		if err := testbed.Build("github.com/agent-sandbox-go/abx/client/cmd/abx", b.path("abx")); err != nil {
			return nil, nil, err
		}
	}
	cmd := exec.Command(b.path("abx"), append([]string{"serve", "--listen", "127.0.0.1:{port}", "--max-sandboxes", "2000", "--creates-per-minute", "1000000"}, flags...)...)
	cmd.Env = append(os.Environ(), "ABX_SERVE_API_KEYS="+key, "ABX_HOME="+home)
	process, err := testbed.StartDaemon(cmd)
	if err != nil {
		return nil, nil, err
	}
	stop = func() {
		process.Stop()
		// What waits in a pool, and what an error has left.
		_ = exec.Command("env", "ABX_HOME="+home, b.path("abx"), "kill", "--all", "--yes").Run()
	}
	cloud, err := e2b.New(e2b.Options{APIKey: key, BaseURL: process.URL()})
	if err == nil {
		c, err = client.New(client.Options{Provider: cloud})
	}
	if err != nil {
		stop()
	}
	return c, stop, err
}

// obtaining times get, and if asked the sandbox's first command. It first waits until settled holds.
func (b *bench) obtaining(get func() (*client.Sandbox, error), withCommand bool, settled func() bool) contestant {
	return func() (time.Duration, error) {
		for !settled() && b.ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		began := time.Now()
		sb, err := get()
		if err != nil {
			return 0, err
		}
		defer sb.Kill(b.ctx)
		took := time.Since(began)
		if err = sb.Command(b.ctx, "true").Run(); withCommand {
			took = time.Since(began)
		}
		return took, err
	}
}

func (b *bench) creating(c *client.Client) func() (*client.Sandbox, error) {
	return func() (*client.Sandbox, error) { return c.Create(b.ctx, client.Spec{Lifetime: time.Hour}) }
}

func always() bool { return true }

// pool measures with the pools full, and no refill in progress.
func (b *bench) pool() ([]row, error) {
	own, err := b.ownPool()
	if err != nil {
		return nil, err
	}
	const size = 2
	pooling, stop, err := b.startService(b.path("pooling"), "--pool", fmt.Sprint("base=", size))
	if err != nil {
		return nil, err
	}
	defer stop()
	cold, stop, err := b.startService(b.path("cold"))
	if err != nil {
		return nil, err
	}
	defer stop()
	machine, err := local.New(local.Options{Home: b.path("pooling")})
	if err != nil {
		return nil, err
	}
	full := func() bool {
		waiting := 0
		for _, err := range machine.List(b.ctx) {
			if err == nil {
				waiting++
			}
		}
		return waiting == size
	}
	t, err := b.contest(1, b.obtaining(b.creating(pooling), false, full), b.obtaining(b.creating(cold), false, full))
	if err != nil {
		return nil, err
	}
	return []row{own, {work: "Create through `abx serve`, from a pool", unit: milliseconds, markRatio: 0.33, abx: t[0].median(), rivalName: "no pool", rival: t[1].median()}}, nil
}

func (b *bench) ownPool() (row, error) {
	const size = 2
	pool, err := client.NewPool(client.Spec{}, size)
	if err != nil {
		return row{}, err
	}
	defer pool.Close()
	warm, err := client.Create(b.ctx, client.Spec{})
	if err != nil {
		return row{}, err
	}
	defer warm.Kill(b.ctx)
	full := func() bool { return pool.Ready() == size }
	warmTrue := func() (time.Duration, error) {
		for !full() && b.ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		return b.trueIn(warm)()
	}
	t, err := b.contest(1, b.obtaining(func() (*client.Sandbox, error) { return pool.Get(b.ctx) }, true, full), warmTrue)
	if err != nil {
		return row{}, err
	}
	return row{work: "First result from `client.Pool`", unit: milliseconds, markRatio: 2, abx: t[0].median(), rivalName: "warm `true`", rival: t[1].median()}, nil
}

// crowd compares a service that has 1,000 live sandboxes with one that has none. A run that only checks results has 10.
func (b *bench) crowd() ([]row, error) {
	count, label := sized(b, 10, 1000), sized(b, "10", "1,000")
	crowded, stop, err := b.startService(b.path("crowded"))
	if err != nil {
		return nil, err
	}
	defer stop()
	empty, stop, err := b.startService(b.path("empty"))
	if err != nil {
		return nil, err
	}
	defer stop()
	for range count {
		sb, err := b.creating(crowded)()
		if err != nil {
			return nil, err
		}
		sb.Close()
	}
	firstPage := func(c *client.Client) contestant {
		return timed(func() error {
			for _, err := range c.List(b.ctx, client.Filter{}) {
				return err
			}
			return nil
		})
	}
	t, err := b.contest(1, b.obtaining(b.creating(crowded), false, always), b.obtaining(b.creating(empty), false, always), firstPage(crowded), firstPage(empty))
	if err != nil {
		return nil, err
	}
	return []row{
		{work: "Create through `abx serve`, with " + label + " live", unit: milliseconds, markRatio: 1.5, abx: t[0].median(), rivalName: "with none", rival: t[1].median()},
		{work: "List a page through `abx serve`, with " + label + " live", unit: milliseconds, abx: t[2].median(), rivalName: "with none", rival: t[3].median()},
	}, nil
}
