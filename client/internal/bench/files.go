//go:build linux

package main

import (
	"bytes"
	"errors"
	"os"
	"time"
)

const transferMiB = 256

// each makes contestants of abx, envd and the bare handler.
func (b *bench) each(work func(*daemon) (time.Duration, error)) []contestant {
	all := make([]contestant, 3)
	for i, d := range []*daemon{b.abx, b.peer, b.bare} {
		if d != nil {
			all[i] = func() (time.Duration, error) { return work(d) }
		}
	}
	return all
}

func (d *daemon) uploadFile(source, target string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	return d.upload(target, file)
}

func (d *digest) expectFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return d.expectFrom(file)
}

func (b *bench) transfer() (rows []row, err error) {
	source, target := b.path("source"), b.path("target")
	defer os.Remove(source)
	want, err := noise(source, transferMiB)
	if err != nil {
		return nil, err
	}
	upload := func(d *daemon) (time.Duration, error) {
		took, err := timed(func() error { return d.uploadFile(source, target) })()
		if err == nil {
			err = want.expectFile(target)
		}
		return took, errors.Join(err, os.Remove(target))
	}
	replace := func(d *daemon) (time.Duration, error) {
		if err := d.uploadFile(source, target); err != nil {
			return 0, err
		}
		// Its start is changed, so that an upload which did nothing would show.
		old, err := os.OpenFile(target, os.O_WRONLY, 0)
		if err != nil {
			return 0, err
		}
		_, err = old.WriteString("old")
		if err = errors.Join(err, old.Close()); err != nil {
			return 0, err
		}
		return upload(d)
	}
	download := func(d *daemon) (time.Duration, error) {
		return timed(func() error { return d.download(source, want) })()
	}
	for _, c := range []struct {
		name string
		work func(*daemon) (time.Duration, error)
	}{{"Upload 256 MiB, new file", upload}, {"Upload 256 MiB, over an old one", replace}, {"Download 256 MiB", download}} {
		t, err := b.patient().contest(1, b.each(c.work)...)
		if err != nil {
			return nil, err
		}
		rows = append(rows, rateRow(c.name, bandwidth, transferMiB, 1, t))
	}
	return rows, nil
}

func (b *bench) smallFile() ([]row, error) {
	var serial byte
	path := b.path("small")
	t, err := b.contest(20, b.each(func(d *daemon) (time.Duration, error) {
		serial++
		content := bytes.Repeat([]byte{serial}, 1<<10)
		var want digest
		_, _ = want.Write(content)
		return timed(func() error {
			if err := d.upload(path, bytes.NewReader(content)); err != nil {
				return err
			}
			return d.download(path, want)
		})()
	})...)
	if err != nil {
		return nil, err
	}
	return []row{timeRow("Write and read 1 KiB", 0.8, t[0], t[1], t[2])}, nil
}

func timeRow(work string, mark float64, abx, peer, floor times) row {
	return row{work: work, unit: milliseconds, markRatio: mark, abx: abx.median(), rivalName: envd, rival: peer.median(), floor: floor.median()}
}
