package process

import (
	"cmp"
	"hash/maphash"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxFinished     = 1024    // finished commands that can be found
	maxFinishedSpec = 8 << 20 // bytes of their arguments and variables
	spentGeneration = 1 << 15 // at least this many forgotten ids cannot be used again
)

// registry is the table of commands.
type registry struct {
	maxRunning int
	retention  time.Duration

	mu           sync.Mutex
	closed       bool
	serial       uint64
	byID         map[string]*Process
	running      map[*Process]struct{}
	finished     []*Process // oldest first
	finishedSpec int
	spent        spentIDs
}

// reserve enters p, or returns the command that has its id already.
func (r *registry) reserve(p *Process) (known *Process, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	spec := &p.spec
	if known := r.byID[spec.ID]; known != nil {
		return known, nil
	}
	switch {
	case r.closed:
		return nil, contract.ErrConnection.Errorf("the server is shutting down")
	case spec.ID != "" && r.spent.has(spec.ID):
		return nil, contract.ErrProcessNotFound.Errorf("command %s has run already, and its result is no longer retained", spec.ID)
	case len(r.running) >= r.maxRunning:
		return nil, tooMany(r.maxRunning)
	case spec.MaxOfKind > 0 && r.count(spec.Kind) >= spec.MaxOfKind:
		return nil, tooMany(spec.MaxOfKind)
	}
	if r.byID == nil {
		r.byID, r.running = map[string]*Process{}, map[*Process]struct{}{}
	}
	r.serial++
	p.serial, p.id = r.serial, spec.ID
	if p.id == "" {
		p.id = strconv.FormatUint(rand.Uint64()|1<<63, 36)
	}
	r.byID[p.id], r.running[p] = p, struct{}{}
	return nil, nil
}

func tooMany(limit int) error {
	return contract.ErrProcessLimit.Errorf("%d processes are running, which is the limit", limit)
}

func (r *registry) count(kind string) (n int) {
	for p := range r.running {
		if p.kind() == kind {
			n++
		}
	}
	return n
}

func (p *Process) kind() string { return cmp.Or(p.releasedAs, p.spec.Kind) }

// countAs makes p count as another kind, unless most of those are running.
func (r *registry) countAs(p *Process, kind string, most int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if most > 0 && p.kind() != kind && r.count(kind) >= most {
		return tooMany(most)
	}
	p.releasedAs = kind
	return nil
}

// finish moves p among the finished commands.
func (r *registry) finish(p *Process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.running, p)
	r.finished = append(r.finished, p)
	r.finishedSpec += p.spec.size()
	r.expire()
	for len(r.finished) > maxFinished || (r.finishedSpec > maxFinishedSpec && len(r.finished) > 1) {
		// A result that has been delivered gives way to one that nobody has seen.
		r.evict(max(0, slices.IndexFunc(r.finished, func(p *Process) bool { return p.log.delivered.Load() })))
	}
}

func (r *registry) expire() {
	for len(r.finished) > 0 && time.Since(r.finished[0].exit.At) > r.retention {
		r.evict(0)
	}
}

func (r *registry) evict(i int) {
	p := r.finished[i]
	r.finished = slices.Delete(r.finished, i, i+1)
	r.finishedSpec -= p.spec.size()
	delete(r.byID, p.id)
	if p.spec.ID != "" {
		r.spent.add(p.id)
	}
	p.Detach()
	p.log.abandon()
}

// forget removes a command that has finished or failed to start.
func (r *registry) forget(p *Process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.startErr != nil {
		delete(r.running, p)
		delete(r.byID, p.id)
		return
	}
	for i, candidate := range slices.Backward(r.finished) {
		if candidate == p {
			r.evict(i)
			return
		}
	}
}

func (r *registry) close() []*Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	return slices.SortedFunc(maps.Keys(r.running), bySerial)
}

func (r *registry) everStarted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.serial > 0
}

func bySerial(a, b *Process) int { return cmp.Compare(a.serial, b.serial) }

// find prefers a running command to a finished one, and then the newest.
func (r *registry) find(match func(*Process) bool) *Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	var found *Process
	for p := range r.running {
		if p.launched.Load() && match(p) && (found == nil || p.serial > found.serial) {
			found = p
		}
	}
	if found != nil {
		return found
	}
	r.expire()
	for _, p := range slices.Backward(r.finished) {
		if match(p) {
			return p
		}
	}
	return nil
}

// Known returns the running or retained command with this id, or nil.
func (e *Engine) Known(id string) *Process {
	e.registry.mu.Lock()
	e.registry.expire()
	p := e.registry.byID[id]
	e.registry.mu.Unlock()
	if p != nil {
		if <-p.started; p.startErr == nil {
			return p
		}
	}
	return nil
}

// ByID finds a running or retained command by its id.
func (e *Engine) ByID(id string) (*Process, error) {
	if p := e.Known(id); p != nil {
		return p, nil
	}
	return nil, contract.ErrProcessNotFound.Errorf("process with id %q not found", id)
}

// ByPID finds a running or retained command by the pid of its first process.
func (e *Engine) ByPID(pid int) (*Process, error) {
	if p := e.registry.find(func(p *Process) bool { return p.pid == pid }); p != nil {
		return p, nil
	}
	return nil, contract.ErrProcessNotFound.Errorf("process with pid %d not found", pid)
}

// ByTag finds a running or retained command by its tag.
func (e *Engine) ByTag(tag string) (*Process, error) {
	if p := e.registry.find(func(p *Process) bool { return tag != "" && p.spec.Tag == tag }); p != nil {
		return p, nil
	}
	return nil, contract.ErrProcessNotFound.Errorf("process with tag %q not found", tag)
}

// List returns the running and retained commands, in the order of their starts.
func (e *Engine) List() []*Process {
	r := &e.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expire()
	list := slices.Clone(r.finished)
	for p := range r.running {
		if p.launched.Load() {
			list = append(list, p)
		}
	}
	slices.SortFunc(list, bySerial)
	return list
}

func (s *Spec) size() int {
	n := len(s.Label) + len(s.Tag) + len(s.Dir)
	for _, arg := range s.Argv {
		n += len(arg)
	}
	for name, value := range s.Env {
		n += len(name) + len(value)
	}
	return n
}

// spentIDs remembers hashes of the ids of forgotten commands, so that a late
// retry is refused and not run a second time.
type spentIDs struct {
	seed          maphash.Seed
	recent, older map[uint64]struct{}
}

func (s *spentIDs) add(id string) {
	if s.recent == nil {
		s.seed = maphash.MakeSeed()
	}
	if s.recent == nil || len(s.recent) >= spentGeneration {
		s.recent, s.older = map[uint64]struct{}{}, s.recent
	}
	s.recent[maphash.String(s.seed, id)] = struct{}{}
}

func (s *spentIDs) has(id string) bool {
	if s.recent == nil {
		return false
	}
	hash := maphash.String(s.seed, id)
	_, recent := s.recent[hash]
	_, older := s.older[hash]
	return recent || older
}
