//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/agent-sandbox-go/abx/client"
)

// fork times the plain creates first, before the disk is busy with gibibytes that come and go.
func (b *bench) fork() ([]row, error) {
	c, err := client.New(client.Options{})
	if err != nil {
		return nil, err
	}
	plain, err := b.contest(4, b.firstCommand(b.creating(c)))
	if err != nil {
		return nil, err
	}
	forks, err := b.patient().contest(1, func() (time.Duration, error) { return b.firstFork(c, sized(b, 8, 1024)) })
	if err != nil {
		return nil, err
	}
	return []row{{
		work: "Fork with " + sized(b, "8 MiB", "1 GiB") + " changed, to first result", unit: milliseconds, markRatio: 10,
		abx: forks[0].median(), rivalName: plainCreate, rival: plain[0].median(),
	}}, nil
}

// firstFork has a new source each time, since a second fork might reuse the work of the first.
func (b *bench) firstFork(c *client.Client, mib int) (time.Duration, error) {
	const checksum = "cat changed-* | cksum"
	source, err := b.creating(c)()
	if err != nil {
		return 0, err
	}
	defer source.Kill(b.ctx)
	want, err := source.Command(b.ctx, "sh", "-ec", fmt.Sprintf("head -c %d /dev/urandom | split -a 3 -b 1048576 - changed-; %s", mib<<20, checksum)).Output()
	if err != nil {
		return 0, err
	}
	if !bytes.HasSuffix(want, fmt.Appendln(nil, "", mib<<20)) {
		return 0, fmt.Errorf("the source's checksum and size are %q", want)
	}
	began := time.Now()
	forks, err := source.Fork(b.ctx, 1)
	if err != nil {
		return 0, err
	}
	defer forks[0].Kill(b.ctx)
	ran := forks[0].Command(b.ctx, "true").Run()
	took := time.Since(began)
	got, err := forks[0].Command(b.ctx, "sh", "-ec", checksum).Output()
	if err == nil && !bytes.Equal(got, want) {
		err = fmt.Errorf("the fork's checksum and size are %q, and not %q", got, want)
	}
	return took, errors.Join(ran, err)
}
