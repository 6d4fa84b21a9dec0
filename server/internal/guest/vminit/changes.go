package vminit

import (
	"errors"
	"io"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/overlaydiff"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// recordTimeout keeps a machine with very many files from holding up its own snapshot.
const recordTimeout = 10 * time.Second

// renewedFiles are those that a copy rewrites as it becomes a sandbox of its own.
var renewedFiles = []string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/etc/sudoers.d/abx"}

// origin is the files as they were when a sandbox became ready.
type origin struct {
	baseline overlaydiff.Baseline
	err      error
	// renewed has the time of the last change to each of renewedFiles, as it was at that moment.
	renewed map[string]int64
}

func (g *guest) openLayers() (err error) {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC
	lower, lowerErr := unix.Open(imageDir, flags, 0)
	upper, upperErr := unix.Open(changesDir+"/files", flags, 0)
	g.layers = overlaydiff.Layers{Upper: upper, Lower: []int{lower}}
	return errors.Join(lowerErr, upperErr)
}

func (g *guest) recordFiles() origin {
	recorded := make(chan origin, 1)
	go func() {
		baseline, err := overlaydiff.Record(g.layers, time.Time{})
		recorded <- origin{baseline: baseline, err: err}
	}()
	select {
	case o := <-recorded:
		return o
	case <-time.After(recordTimeout):
		return origin{err: errors.New("there were too many")}
	}
}

// beginAt makes these files the ones that changes are told from.
func (g *guest) beginAt(o origin) {
	o.renewed = map[string]int64{}
	for _, path := range renewedFiles {
		o.renewed[path] = changedAt(path)
	}
	g.origin.Store(&o)
}

func changedAt(path string) int64 {
	var stat unix.Stat_t
	_ = unix.Lstat(path, &stat) // a missing file has the time 0
	return stat.Ctim.Nano()
}

// serveChanges answers a stream of the kind [vmlink.ToChanges].
func (g *guest) serveChanges(stream *vmlink.Stream) {
	defer stream.Close()
	answer, err := g.listChanges(stream)
	if err != nil {
		_, _ = stream.Write(append([]byte{0}, err.Error()...)) // if a write fails, the host has gone away
		return
	}
	_, _ = stream.Write(append([]byte{1}, answer...))
}

func (g *guest) listChanges(from io.Reader) ([]byte, error) {
	encoded, err := io.ReadAll(io.LimitReader(from, control.MaxBytes))
	request, o := &controlv1.ListChangesRequest{}, g.origin.Load()
	if err := errors.Join(err, proto.Unmarshal(encoded, request)); err != nil {
		return nil, err
	}
	if o.err != nil {
		return nil, errors.New("the sandbox's files could not be noted at its start: " + o.err.Error())
	}
	listed, err := overlaydiff.Compare(g.layers, o.baseline, request)
	if err != nil {
		return nil, err
	}
	listed.Changes = slices.DeleteFunc(listed.Changes, func(change *controlv1.FileChange) bool {
		at, isRenewed := o.renewed[string(change.GetPath())]
		return isRenewed && at == changedAt(string(change.GetPath()))
	})
	return proto.Marshal(listed)
}
