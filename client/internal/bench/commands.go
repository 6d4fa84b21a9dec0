//go:build linux

package main

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
)

const (
	envd     = "envd"
	theFloor = "the floor"

	clients       = 16
	runsPerClient = 16
	outputMiB     = 64
)

func runTrue(d *daemon) error { return d.run(protobuf, digest{}, "true") }

func trueHere() error { return runHere(digest{}, "true") }

func (b *bench) runTrue() ([]row, error) {
	t, err := b.contest(10, on(b.abx, runTrue), on(b.abx, (*daemon).shellTrue), on(b.peer, runTrue), timed(trueHere))
	if err != nil {
		return nil, err
	}
	var rows []row
	for i, face := range []string{"envd protocol", "`/shell`"} {
		at := func(name string, q, mark float64) row {
			return row{
				work: "Run `true`, " + face + ", " + name, unit: milliseconds, markRatio: mark,
				abx: t[i].quantile(q), rivalName: envd, rival: t[2].quantile(q), floor: t[3].quantile(q),
			}
		}
		rows = append(rows, at("median", 0.5, 0.45), at("p99", 0.99, 0.5))
	}
	return append(rows, row{
		work: "Run `true`, envd protocol, over the floor", unit: milliseconds, markRatio: 1.3,
		abx: t[0].median(), rivalName: theFloor, rival: t[3].median(),
	}), nil
}

func crowd(work func() error) error { return together(clients, runsPerClient, work) }

func crowdTrue(d *daemon) error { return crowd(func() error { return runTrue(d) }) }

func (b *bench) runRate() ([]row, error) {
	t, err := b.contest(1, on(b.abx, crowdTrue), on(b.peer, crowdTrue), timed(func() error { return crowd(trueHere) }))
	if err != nil {
		return nil, err
	}
	const count = clients * runsPerClient
	return []row{
		rateRow("Run `true`, 16 clients", runs, count, 2.2, t),
		{work: "The same, as time for each run, over the floor", unit: milliseconds, markRatio: 1.2, abx: t[0].median() / count, rivalName: theFloor, rival: t[2].median() / count},
	}, nil
}

// rateRow takes the times of abx, of envd and of the floor.
func rateRow(work string, u unit, amount, mark float64, t []times) row {
	return row{work: work, unit: u, markRatio: mark, abx: t[0].rate(amount), rivalName: envd, rival: t[1].rate(amount), floor: t[2].rate(amount)}
}

// noise writes a file of random bytes.
func noise(path string, mib int64) (d digest, err error) {
	file, err := os.Create(path)
	if err != nil {
		return d, err
	}
	err = copyBuffered(io.MultiWriter(file, &d), io.LimitReader(rand.NewChaCha8([32]byte{}), mib<<20))
	return d, errors.Join(err, file.Close())
}

func (b *bench) stdout() ([]row, error) {
	file := b.path("output")
	defer os.Remove(file)
	want, err := noise(file, outputMiB)
	if err != nil {
		return nil, err
	}
	cat := func(c codec) func(*daemon) error {
		return func(d *daemon) error { return d.run(c, want, "cat", file) }
	}
	t, err := b.contest(1,
		on(b.abx, cat(protobuf)), on(b.peer, cat(protobuf)), timed(func() error { return runHere(want, "cat", file) }),
		on(b.abx, cat(jsonText)), on(b.peer, cat(jsonText)), nil)
	if err != nil {
		return nil, err
	}
	return []row{rateRow("Stdout, protobuf", bandwidth, outputMiB, 1.7, t), rateRow("Stdout, JSON", bandwidth, outputMiB, 2.5, t[3:])}, nil
}
