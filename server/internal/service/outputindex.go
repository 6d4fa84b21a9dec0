package service

import (
	"maps"
	"slices"
	"sync"

	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
)

const maxEventBytes = 4096

// outputIndexes has an index for each command whose output was asked for as events.
type outputIndexes struct {
	mu   sync.Mutex
	byID map[string]*outputIndex
}

func (x *outputIndexes) of(engine *process.Engine, p *process.Process) *outputIndex {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byID == nil {
		x.byID = map[string]*outputIndex{}
	}
	if x.byID[p.ID()] == nil {
		maps.DeleteFunc(x.byID, func(id string, _ *outputIndex) bool {
			_, err := engine.ByID(id)
			return err != nil
		})
		x.byID[p.ID()] = &outputIndex{}
	}
	return x.byID[p.ID()]
}

// outputIndex numbers the pieces of a command's log. The bytes stay in the log,
// which counts by offset where the endpoint counts by event.
type outputIndex struct {
	mu      sync.Mutex
	events  []indexedEvent
	next    int64 // the next seq
	indexed int64 // the offset up to which events are cut
	// carried is the start of a character whose end has not come, for each stream.
	carried [process.Terminal + 1]string
}

// indexedEvent is what was carried over, and then a stretch of the log.
type indexedEvent struct {
	offset  int64
	size    int
	stream  process.Stream
	carried string
}

// read fills in the events from since on, and returns a channel that is closed when there may be more.
func (x *outputIndex) read(p *process.Process, since int64, reply *abxv1.ProcessOutputResponse) <-chan struct{} {
	x.mu.Lock()
	defer x.mu.Unlock()
	more := x.extend(p, reply.ExitCode != nil)
	first, _ := p.Retained()
	for len(x.events) > 0 && x.events[0].offset < first {
		x.events = x.events[1:]
	}
	reply.Next, reply.Dropped = x.next, first > 0

	wanted := x.events[len(x.events)-int(min(x.next-min(max(since, 0), x.next), int64(len(x.events)))):]
	if len(wanted) == 0 {
		return more
	}
	start, stretch := copyLog(p, wanted[0].offset, x.indexed)
	for i, event := range wanted {
		if event.offset < start {
			reply.Dropped = true // It went a moment ago.
			continue
		}
		reply.Events = append(reply.Events, &abxv1.OutputEvent{
			Seq: x.next - int64(len(wanted)-i), Stream: streamName(event.stream),
			Data: append([]byte(event.carried), stretch[event.offset-start:][:event.size]...),
		})
	}
	return more
}

// copyLog returns what the log still has between two offsets, and where that starts.
func copyLog(p *process.Process, start, end int64) (int64, []byte) {
	log := p.Follow(start)
	defer log.Close()
	var stretch []byte
	for log.Offset() < end {
		chunk, _, _ := log.Poll()
		if len(chunk.Data) == 0 {
			return end + 1, nil
		}
		if chunk.Dropped > 0 {
			start, stretch = chunk.Offset, nil
		}
		stretch = append(stretch, chunk.Data...)
	}
	return start, stretch
}

// extend cuts what is new in the log into events that split no character.
func (x *outputIndex) extend(p *process.Process, finished bool) (more <-chan struct{}) {
	log := p.Follow(x.indexed)
	defer log.Close()
	// A command that writes without pause must not keep this call going.
	for _, end := p.Retained(); x.indexed <= end; x.indexed = log.Offset() {
		var chunk process.Chunk
		if chunk, more, _ = log.Poll(); chunk.Dropped > 0 {
			x.events, x.next = nil, x.next+1 // A gap in the bytes is one in seq too.
			clear(x.carried[:])
		} else if len(chunk.Data) == 0 {
			break
		}
		offset := chunk.Offset
		for piece := range slices.Chunk(chunk.Data, maxEventBytes-3) {
			carried := x.carried[chunk.Stream]
			whole, rest := tool.WholeCharacters(append([]byte(carried), piece...))
			if x.carried[chunk.Stream] = string(rest); len(whole) > 0 {
				x.add(indexedEvent{offset, len(whole) - len(carried), chunk.Stream, carried})
			}
			offset += int64(len(piece))
		}
	}
	for stream, carried := range x.carried {
		if finished && carried != "" {
			x.add(indexedEvent{x.indexed, 0, process.Stream(stream), carried})
			x.carried[stream] = ""
		}
	}
	return more
}

func (x *outputIndex) add(event indexedEvent) {
	x.events = append(x.events, event)
	x.next++
}

func streamName(stream process.Stream) string {
	if stream == process.Stderr {
		return "stderr"
	}
	return "stdout"
}
