// Package events writes a sandbox's event record, outside the sandbox.
//
// The record is a file of length-delimited controlv1.Event messages. It lies in the
// sandbox's directory while that lives, and in control.EndedEventsDir for a day after.
//
// Keeping the record never makes a call fail. If the disk is full, events are lost, and
// the next one that can be written says so.
package events

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

const (
	// maxBytes bounds a record. Past it, the older half is dropped.
	maxBytes = 4 << 20
	// repeatWindow is how long an event stands for others just like it, so that a program
	// which retries in a loop does not push everything else out.
	repeatWindow = time.Second
)

// Record is the events of one sandbox. Its methods are safe for concurrent use.
type Record struct {
	sandboxDir string

	mu       sync.Mutex
	ended    bool
	sequence uint64
	last     *controlv1.Event // the last of the supervisor's own
	lost     int              // events that could not be written, and have not been owned up to
}

// In returns the record in a sandbox's directory, which may have events already.
func In(sandboxDir string) *Record { return &Record{sandboxDir: sandboxDir} }

func (r *Record) path() string { return filepath.Join(r.sandboxDir, control.EventsFile) }

// Add appends an event, unless the record has ended.
func (r *Record) Add(kind controlv1.EventKind, message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(kind, message)
}

func (r *Record) add(kind controlv1.EventKind, message string) {
	isRepeat := r.last.GetKind() == kind && r.last.GetMessage() == message && time.Since(r.last.GetTime().AsTime()) < repeatWindow
	if !isRepeat {
		r.last = newEvent(kind, message)
		r.append(r.last)
	}
}

// addReported appends events from the server's journal, and numbers them anew.
func (r *Record) addReported(events []*controlv1.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.append(events...)
}

func (r *Record) append(events ...*controlv1.Event) {
	if r.ended || len(events) == 0 {
		return
	}
	count := len(events)
	if r.lost > 0 {
		gap := newEvent(controlv1.EventKind_EVENT_KIND_GAP, fmt.Sprintf("%d events could not be written to the disk", r.lost))
		gap.Time = events[0].GetTime()
		events = append([]*controlv1.Event{gap}, events...)
	}
	var encoded bytes.Buffer
	for _, event := range events {
		// After a crash the end is written by another process, which does not know the count.
		if event.GetKind() != controlv1.EventKind_EVENT_KIND_ENDED {
			r.sequence++
			event.Sequence = r.sequence
		}
		_, _ = protodelim.MarshalTo(&encoded, event) // it fails only on text that is not UTF-8
	}
	if err := r.write(encoded.Bytes()); err != nil {
		r.lost += count
		return
	}
	r.lost = 0
}

func newEvent(kind controlv1.EventKind, message string) *controlv1.Event {
	text := string(bytes.ToValidUTF8([]byte(message), []byte("?")))
	return &controlv1.Event{Version: control.Version, Time: timestamppb.Now(), Kind: kind, Message: text}
}

func (r *Record) write(encoded []byte) error {
	file, err := os.OpenFile(r.path(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	before, err := file.Stat()
	if err != nil {
		return err
	}
	if before.Size() > maxBytes {
		return dropOlderHalf(r.path(), encoded)
	}
	if _, err := file.Write(encoded); err != nil {
		_ = file.Truncate(before.Size()) // half an event would hide all that follow it
		return err
	}
	return nil
}

// End adds the last event, and moves the record to where it outlives the sandbox.
func (r *Record) End(reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(controlv1.EventKind_EVENT_KIND_ENDED, reason)
	r.ended = true

	// Records are filed by the hour, so that removing the old ones never lists the rest.
	all := control.EndedEventsDir(r.sandboxDir)
	thisHour := filepath.Join(all, strconv.FormatInt(time.Now().Truncate(time.Hour).Unix(), 10))
	target := filepath.Join(thisHour, filepath.Base(r.sandboxDir))
	if os.Rename(r.path(), target) == nil {
		return
	}
	removeExpired(all)
	if os.MkdirAll(thisHour, 0o700) == nil {
		_ = os.Rename(r.path(), target)
	}
}

func removeExpired(all string) {
	hours, _ := os.ReadDir(all) // it is missing until the first sandbox ends
	for _, hour := range hours {
		start, err := strconv.ParseInt(hour.Name(), 10, 64)
		if err == nil && time.Since(time.Unix(start, 0)) > control.EndedEventsLifetime+time.Hour {
			_ = os.RemoveAll(filepath.Join(all, hour.Name())) // or the next hour tries again
		}
	}
}
