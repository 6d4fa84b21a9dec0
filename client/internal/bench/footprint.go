//go:build linux

package main

import (
	"os"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// programs are the commands that start abx and envd. The second may be empty.
func (b *bench) programs() [2][]string {
	return [2][]string{b.abxCommand(), strings.Fields(b.peerCommand)}
}

func (b *bench) start() ([]row, error) {
	contestants := make([]contestant, 2)
	for i, argv := range b.programs() {
		if len(argv) == 0 {
			continue
		}
		contestants[i] = func() (time.Duration, error) {
			d, err := b.launch(argv)
			if err != nil {
				return 0, err
			}
			defer d.stop()
			return d.process.Startup, nil
		}
	}
	t, err := b.contest(1, contestants...)
	if err != nil {
		return nil, err
	}
	return []row{timeRow("Server start to healthy", 1, t[0], t[1], nil)}, nil
}

// memory gives a new server the work of the other rows.
func (b *bench) memory() ([]row, error) {
	source, target := b.path("source"), b.path("target")
	defer os.Remove(source)
	defer os.Remove(target)
	want, err := noise(source, transferMiB)
	if err != nil {
		return nil, err
	}
	var idle, peak [2]float64
	for i, argv := range b.programs() {
		if len(argv) == 0 {
			continue
		}
		d, err := b.launch(argv)
		if err != nil {
			return nil, err
		}
		defer d.stop()
		if idle[i], err = testbed.ProcessMiB(d.process.Process.Pid, "status", "VmRSS"); err != nil {
			return nil, err
		}
		if err := crowdTrue(d); err != nil {
			return nil, err
		}
		if err := d.uploadFile(source, target); err != nil {
			return nil, err
		}
		if err := d.download(target, want); err != nil {
			return nil, err
		}
		if err := d.run(protobuf, want, "cat", target); err != nil {
			return nil, err
		}
		if err := d.run(jsonText, want, "cat", target); err != nil {
			return nil, err
		}
		if peak[i], err = testbed.ProcessMiB(d.process.Process.Pid, "status", "VmHWM"); err != nil {
			return nil, err
		}
	}
	return []row{
		{work: "Server memory, idle", unit: mebibytes, markFigure: 20, abx: idle[0], rivalName: envd, rival: idle[1]},
		{work: "Server memory, peak", unit: mebibytes, markFigure: 40, abx: peak[0], rivalName: envd, rival: peak[1]},
	}, nil
}
