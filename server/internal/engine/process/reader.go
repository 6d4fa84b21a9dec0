package process

import (
	"context"
	"io"
	"time"
)

// Chunk is a piece of one stream.
type Chunk struct {
	Stream Stream
	Offset int64
	// Data is valid until the reader's next call. It is empty only in a last
	// chunk that reports dropped bytes.
	Data []byte
	// Dropped counts the bytes before Offset that the reader missed.
	Dropped int64
}

// Reader reads a command's log. It must be closed, and is not safe for concurrent use.
type Reader struct {
	process *Process
	offset  int64
	hold    *hold // set if delivery acknowledges
	owner   bool
	closed  bool

	small  []byte
	buffer *[]byte
}

// ownership is the state of a command's owner. The store's lock guards it.
type ownership struct {
	hold   *hold   // nil while the command is detached
	reader *Reader // nil while the owner is cut off
	grace  *time.Timer
}

// Retained returns the offsets between which the log has the output.
func (p *Process) Retained() (first, end int64) {
	p.log.store.mu.Lock()
	defer p.log.store.mu.Unlock()
	return p.log.first, p.log.end
}

// Window returns how many unacknowledged bytes slow the command. A quarter of them never does.
func (p *Process) Window() int64 { return p.log.window }

// Follow reads from offset, or [End], without ever slowing the command.
func (p *Process) Follow(offset int64) *Reader {
	p.log.store.mu.Lock()
	defer p.log.store.mu.Unlock()
	return p.newReader(offset)
}

// Hold reads from offset, or [End], and from then on misses nothing: until it is
// closed, a reader that falls behind slows the command.
func (p *Process) Hold(offset int64) *Reader {
	p.log.store.mu.Lock()
	defer p.log.store.mu.Unlock()
	r := p.newReader(offset)
	r.hold = p.log.addHold(r.offset)
	return r
}

// Claim holds an Owned command from its first byte, for a caller that will not come back.
func (p *Process) Claim() *Reader {
	defer p.Detach()
	return p.Hold(0)
}

// Own reads from offset, or [End], as the command's owner, in place of any earlier
// one. Output from there on is kept until [Process.Acknowledge] passes it, or
// [Process.Detach] is called, or the reader has been closed for the engine's OwnerGrace.
func (p *Process) Own(offset int64) *Reader {
	p.log.store.mu.Lock()
	defer p.log.store.mu.Unlock()
	r := p.newReader(offset)
	r.owner = true
	held := p.log.addHold(r.offset)
	p.detach()
	p.owner = ownership{hold: held, reader: r}
	return r
}

// Held reports whether the command has an owner or a holding reader.
func (p *Process) Held() bool {
	p.log.store.mu.Lock()
	defer p.log.store.mu.Unlock()
	return len(p.log.holds) > 0
}

// Acknowledge says that the owner has everything before offset.
func (p *Process) Acknowledge(offset int64) {
	p.log.store.mu.Lock()
	defer p.log.store.mu.Unlock()
	if p.owner.hold != nil {
		p.log.advance(p.owner.hold, offset)
		p.log.settle()
	}
}

// Detach leaves the command without an owner.
func (p *Process) Detach() {
	p.log.store.mu.Lock()
	defer p.log.store.mu.Unlock()
	p.detach()
}

func (p *Process) detach() {
	if p.owner.grace != nil {
		p.owner.grace.Stop()
	}
	p.log.release(p.owner.hold)
	p.owner = ownership{}
}

func (p *Process) expectOwner() {
	p.log.store.mu.Lock()
	defer p.log.store.mu.Unlock()
	p.owner.hold = p.log.addHold(0)
	p.startGrace()
}

func (p *Process) startGrace() {
	held := p.owner.hold
	p.owner.reader = nil
	p.owner.grace = time.AfterFunc(p.engine.options.OwnerGrace, func() {
		p.log.store.mu.Lock()
		defer p.log.store.mu.Unlock()
		if p.owner.hold == held {
			p.detach()
		}
	})
}

func (p *Process) newReader(offset int64) *Reader {
	if offset < 0 || offset > p.log.end {
		offset = p.log.end
	}
	p.log.readers++
	p.log.store.readers++
	p.log.store.recount()
	return &Reader{process: p, offset: offset}
}

// Offset returns the offset of the next byte.
func (r *Reader) Offset() int64 { return r.offset }

// Next waits for output. After the last byte it returns [io.EOF], and by then the command is done.
func (r *Reader) Next(ctx context.Context) (Chunk, error) {
	for ctx.Err() == nil {
		chunk, more, err := r.Poll()
		if more == nil {
			return chunk, err
		}
		select {
		case <-more:
		case <-ctx.Done():
		}
	}
	return Chunk{}, context.Cause(ctx)
}

// Poll is Next without the wait: if there is nothing yet, it returns a channel
// that is closed when there is.
func (r *Reader) Poll() (chunk Chunk, more <-chan struct{}, err error) {
	l := r.process.log
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	if r.hold != nil {
		l.advance(r.hold, r.offset)
	}
	chunk = Chunk{Offset: max(r.offset, l.first), Dropped: max(0, l.first-r.offset)}
	switch {
	case chunk.Offset < l.end:
		var size int64
		chunk.Stream, size = l.extent(chunk.Offset)
		chunk.Data = r.space(int(min(size, int64(l.store.portion()))))
		l.copyOut(chunk.Data, chunk.Offset)
	case !l.finished:
		r.returnBuffer()
		return Chunk{}, l.grew.next(), nil
	case chunk.Dropped > 0:
		chunk.Stream = Stdout
		if r.process.terminal != nil {
			chunk.Stream = Terminal
		}
	default:
		if r.hold != nil || r.owner {
			l.delivered.Store(true)
		}
		return Chunk{}, nil, io.EOF
	}
	r.offset = chunk.Offset + int64(len(chunk.Data))
	return chunk, nil, nil
}

func (r *Reader) space(size int) []byte {
	if size <= 4096 {
		if size > cap(r.small) {
			r.small = make([]byte, 2*size)
		}
		return r.small[:size]
	}
	r.returnBuffer()
	r.buffer = takeBuffer(size)
	return (*r.buffer)[:size]
}

func (r *Reader) returnBuffer() {
	if r.buffer != nil {
		returnBuffer(r.buffer)
		r.buffer = nil
	}
}

// Close ends the reading. Doing so again has no effect.
func (r *Reader) Close() {
	if r.closed {
		return
	}
	r.closed = true
	r.returnBuffer()
	p := r.process
	p.log.store.mu.Lock()
	defer p.log.store.mu.Unlock()
	p.log.readers--
	p.log.store.readers--
	p.log.store.recount()
	p.log.release(r.hold)
	if p.owner.reader == r {
		p.startGrace()
	}
	p.log.settle()
}
