package process

import (
	"container/list"
	"math"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
)

// Stream is one of a command's outputs.
type Stream uint8

// The streams. The first two have the numbers of their descriptors.
const (
	Stdout Stream = iota + 1
	Stderr
	Terminal
)

const (
	blockSize = 16 << 10
	// minWindow is the narrowest that windows get. A narrower one means more acknowledgements.
	minWindow = 128 << 10
	// roomyShare is the share of the budget from which a command gets large portions.
	roomyShare = 4 * largePortion
	// deliveredTail is what stays of the acknowledged output of a finished command.
	deliveredTail = 256 << 10
	runCost       = 8
)

var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// store is the memory that all logs share. Its lock guards every log, so that one
// can take memory from another.
type store struct {
	mu       sync.Mutex
	budget   int64
	used     int64
	lowest   int64     // the least that has been used since the last reclaim
	live     list.List // of *log, oldest first
	finished list.List // the same, for finished ones that still have bytes

	// A finished command still takes memory while it is held or read, so these count too.
	holds, readers int
	crowded        atomic.Bool // there is less than a roomyShare for each
}

// share returns the part of the budget that one more command would have.
func (s *store) share() int64 { return s.budget / int64(max(s.live.Len(), s.holds, s.readers)+1) }

// recount must follow each change of what share depends on.
func (s *store) recount() { s.crowded.Store(s.share() < roomyShare) }

// portion returns how many bytes to move at a time. It needs no lock.
func (s *store) portion() int {
	if s.crowded.Load() {
		return smallPortion
	}
	return largePortion
}

// run is the offset at which a stream's turn in the log begins, and that stream.
type run int64

func (r run) offset() int64  { return int64(r) >> 2 }
func (r run) stream() Stream { return Stream(r & 3) }

// hold keeps a log's bytes from an offset on.
type hold struct{ offset int64 }

// log is the retained part of a command's output, from offset first up to end.
type log struct {
	store  *store
	place  *list.Element
	limit  int64 // bytes retained, unless more are held
	window int64 // held bytes at which the command is slowed

	first, end int64
	base       int64    // the offset at which blocks[0] begins
	blocks     [][]byte // all but the last are blockSize long
	runs       []run
	cost       int64
	holds      []*hold
	readers    int
	finished   bool
	abandoned  bool
	delivered  atomic.Bool // a reader that held the log reached its end

	grew, freed event
}

// event wakes whoever waits for it, and costs nothing when nobody does.
type event struct{ ch chan struct{} }

func (e *event) next() <-chan struct{} {
	if e.ch == nil {
		e.ch = make(chan struct{})
	}
	return e.ch
}

func (e *event) fire() {
	if e.ch != nil {
		close(e.ch)
		e.ch = nil
	}
}

func (s *store) newLog(limit, maxWindow int64) *log {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Windows narrow as commands multiply, because a quarter of each is granted
	// whatever the budget says.
	l := &log{store: s, limit: limit, window: min(maxWindow, max(minWindow, s.share()))}
	l.place = s.live.PushBack(l)
	s.recount()
	return l
}

// reclaim frees memory, with some slack so that it runs seldom. Last to go is output
// that was sent whole but never acknowledged. Held output that is unsent never goes.
func (s *store) reclaim() {
	goal := s.budget - s.budget/8
	sweep := func(logs *list.List, upTo func(*log) int64) {
		for e := logs.Front(); e != nil && s.used > goal; {
			l := e.Value.(*log)
			e = e.Next()
			l.trim(min(upTo(l), l.first+s.used-goal+blockSize))
		}
	}
	sweep(&s.finished, (*log).held)
	sweep(&s.live, func(l *log) int64 { return min(l.held(), l.end-largePortion) })
	sweep(&s.live, (*log).held)
	sweep(&s.finished, func(l *log) int64 {
		if l.delivered.Load() && l.readers == 0 {
			return l.end
		}
		return 0
	})
}

// held returns the offset from which bytes must be kept.
func (l *log) held() int64 {
	offset := l.end
	for _, h := range l.holds {
		offset = min(offset, h.offset)
	}
	return offset
}

// awaitRoom returns when the command may write more, and reports whether it had to wait.
// It always may up to the point at which its owner is due to acknowledge.
func (l *log) awaitRoom() (waited bool) {
	s := l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		waiting := l.end - l.held()
		if waiting <= l.window/4 || (waiting < l.window && s.used <= s.budget) {
			return waited
		}
		waited = true
		freed := l.freed.next()
		s.mu.Unlock()
		<-freed
		s.mu.Lock()
	}
}

func (l *log) append(stream Stream, data []byte) {
	s := l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(l.runs) == 0 || l.runs[len(l.runs)-1].stream() != stream {
		l.runs = append(l.runs, run(l.end<<2|int64(stream)))
		l.charge(runCost)
	}
	l.end += int64(len(data))
	for len(data) > 0 {
		if len(l.blocks) == 0 || len(l.blocks[len(l.blocks)-1]) == blockSize {
			l.blocks = append(l.blocks, nil)
		}
		last := &l.blocks[len(l.blocks)-1]
		n := min(len(data), blockSize-len(*last))
		if size := len(*last) + n; size > cap(*last) {
			// Most commands print little, so a log's first block starts small.
			var larger []byte
			if size > blockSize/4 || len(l.blocks) > 1 {
				larger = blocks.Get().(*[blockSize]byte)[:0]
			} else {
				larger = make([]byte, 0, 2*size)
			}
			l.charge(int64(cap(larger) - cap(*last)))
			*last = append(larger, *last...)
		}
		*last, data = append(*last, data[:n]...), data[n:]
	}
	l.trim(min(l.held(), l.end-l.limit))
	// When held output alone fills the budget, a reclaim would otherwise visit every log at every append.
	if s.used > max(s.budget, s.lowest+s.budget/32) {
		s.reclaim()
		s.lowest = s.used
	}
	l.grew.fire()
}

func (l *log) charge(bytes int64) {
	l.cost += bytes
	l.store.used += bytes
	l.store.lowest = min(l.store.lowest, l.store.used)
}

// trim drops the bytes before offset.
func (l *log) trim(offset int64) {
	if offset = min(offset, l.end); offset <= l.first {
		return
	}
	l.first = offset
	gone := 0
	for ; gone < len(l.blocks) && l.base+int64(len(l.blocks[gone])) <= offset; gone++ {
		block := l.blocks[gone]
		l.base += int64(len(block))
		l.charge(-int64(cap(block)))
		if cap(block) == blockSize {
			blocks.Put((*[blockSize]byte)(block[:blockSize]))
		}
	}
	l.blocks = slices.Delete(l.blocks, 0, gone)
	if offset == l.end {
		l.runs, l.blocks = nil, nil
		l.charge(-l.cost)
		if l.finished {
			l.store.finished.Remove(l.place)
		}
		return
	}
	gone = l.runAt(offset)
	l.runs = l.runs[gone:]
	l.charge(-int64(gone) * runCost)
}

func (l *log) runAt(offset int64) int {
	return sort.Search(len(l.runs), func(i int) bool { return l.runs[i].offset() > offset }) - 1
}

// extent returns the stream of the retained byte at offset, and how many more of it follow unbroken.
func (l *log) extent(offset int64) (Stream, int64) {
	i, end := l.runAt(offset), l.end
	if i+1 < len(l.runs) {
		end = l.runs[i+1].offset()
	}
	return l.runs[i].stream(), end - offset
}

func (l *log) copyOut(to []byte, offset int64) {
	for at := offset - l.base; len(to) > 0; {
		n := copy(to, l.blocks[at/blockSize][at%blockSize:])
		to, at = to[n:], at+int64(n)
	}
}

func (l *log) addHold(offset int64) *hold {
	h := &hold{offset: min(max(offset, l.first), l.end)}
	l.holds = append(l.holds, h)
	l.store.holds++
	l.store.recount()
	return h
}

func (l *log) advance(h *hold, offset int64) {
	if offset = min(offset, l.end); offset > h.offset {
		h.offset = offset
		l.freed.fire()
	}
}

func (l *log) release(h *hold) {
	if i := slices.Index(l.holds, h); i >= 0 {
		l.holds = slices.Delete(l.holds, i, i+1)
		l.store.holds--
		l.store.recount()
		l.freed.fire()
		l.settle()
	}
}

// settle drops what nobody needs any more.
func (l *log) settle() {
	switch {
	case l.readers > 0:
	case l.abandoned:
		l.trim(math.MaxInt64)
	case l.delivered.Load():
		l.trim(min(l.held(), l.end-deliveredTail))
	}
}

// finish marks the end of the output and closes done, so that whoever sees one sees the other.
func (l *log) finish(done chan<- struct{}) {
	s := l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	close(done)
	l.finished = true
	s.live.Remove(l.place)
	s.recount()
	if l.first < l.end {
		l.place = s.finished.PushBack(l)
	}
	l.grew.fire()
}

// abandon frees a finished log once its readers are gone.
func (l *log) abandon() {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	l.abandoned = true
	l.settle()
}
