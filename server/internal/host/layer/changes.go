package layer

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/host/idmap"
	"github.com/agent-sandbox-go/abx/server/internal/host/layer/tree"
	"github.com/agent-sandbox-go/abx/server/internal/overlaydiff"
)

// Stack is the directories that make up a sandbox's root. Snapshot and Image may be "".
type Stack struct {
	IDs                      idmap.Map
	Changes, Snapshot, Image string
	// Copied is zero, unless Changes is a whole tree that was copied from the others no earlier than that.
	Copied time.Time
}

// question is what the jobs below are told.
type question struct {
	Copied   time.Time
	Baseline overlaydiff.Baseline
	Request  *controlv1.ListChangesRequest
}

// Record notes what the stack has now. It costs a process only where this one may not read it all.
func (s Stack) Record(ctx context.Context) (overlaydiff.Baseline, error) {
	changes, err := openForJob(s.Changes)
	if err != nil {
		return overlaydiff.Baseline{}, err
	}
	defer changes.Close()
	baseline, err := overlaydiff.Record(overlaydiff.Layers{Upper: int(changes.Fd()), Whole: !s.Copied.IsZero()}, s.Copied)
	if errors.Is(err, fs.ErrPermission) {
		return ask[overlaydiff.Baseline](ctx, s, recordJob, question{Copied: s.Copied})
	}
	return baseline, err
}

// Compare lists what has changed since [Stack.Record].
func (s Stack) Compare(ctx context.Context, baseline overlaydiff.Baseline, request *controlv1.ListChangesRequest) (*controlv1.ListChangesResponse, error) {
	return ask[*controlv1.ListChangesResponse](ctx, s, compareJob, question{s.Copied, baseline, request})
}

var (
	recordJob = answering("__abx-record", func(layers overlaydiff.Layers, q question) (overlaydiff.Baseline, error) {
		return overlaydiff.Record(layers, q.Copied)
	})
	compareJob = answering("__abx-compare", func(layers overlaydiff.Layers, q question) (*controlv1.ListChangesResponse, error) {
		return overlaydiff.Compare(layers, q.Baseline, q.Request)
	})
)

// ask runs a job that reads its question from a file in memory, and leaves its answer there.
func ask[T any](ctx context.Context, s Stack, j job, q question) (answer T, err error) {
	fd, err := unix.MemfdCreate(j.name, unix.MFD_CLOEXEC)
	if err != nil {
		return answer, err
	}
	j.note = os.NewFile(uintptr(fd), j.name)
	defer j.note.Close()
	if err := writeNote(j.note, q); err != nil {
		return answer, err
	}
	if _, err := j.run(ctx, s.IDs, s.Changes, s.Snapshot, s.Image); err != nil {
		return answer, err
	}
	err = json.NewDecoder(j.note).Decode(&answer)
	return answer, err
}

func answering[T any](name string, work func(overlaydiff.Layers, question) (T, error)) job {
	return job{name: name, work: func(files []int) (int64, error) {
		note := os.NewFile(uintptr(files[3]), name)
		var q question
		if err := json.NewDecoder(note).Decode(&q); err != nil {
			return 0, err
		}
		layers := overlaydiff.Layers{Upper: files[0], Whole: !q.Copied.IsZero()}
		for _, lower := range files[1:3] {
			if lower != tree.None {
				layers.Lower = append(layers.Lower, lower)
			}
		}
		answer, err := work(layers, q)
		if err != nil {
			return 0, err
		}
		return 0, writeNote(note, answer)
	}}
}

// writeNote replaces a file's content, and leaves its offset, which both processes share, at the start.
func writeNote(note *os.File, message any) error {
	if err := note.Truncate(0); err != nil {
		return err
	}
	if err := json.NewEncoder(io.NewOffsetWriter(note, 0)).Encode(message); err != nil {
		return err
	}
	_, err := note.Seek(0, io.SeekStart)
	return err
}
