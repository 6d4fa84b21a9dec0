package envd

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
)

const (
	maxWatchers     = 128
	maxQueuedEvents = 50_000
	// watcherIdleLimit ends a polling watcher that its client has forgotten.
	watcherIdleLimit = time.Hour
)

var eventTypes = [...]envdv1.EventType{
	files.Created:           envdv1.EventType_EVENT_TYPE_CREATE,
	files.Written:           envdv1.EventType_EVENT_TYPE_WRITE,
	files.Removed:           envdv1.EventType_EVENT_TYPE_REMOVE,
	files.Renamed:           envdv1.EventType_EVENT_TYPE_RENAME,
	files.AttributesChanged: envdv1.EventType_EVENT_TYPE_CHMOD,
}

// watchRequest is what WatchDir and CreateWatcher both take.
type watchRequest interface {
	pathRequest
	GetRecursive() bool
	GetIncludeEntry() bool
	GetAllowNetworkMounts() bool
}

type watch struct {
	*files.Watcher
	stop    context.CancelFunc
	root    path
	entries *describer // nil unless events carry their entry
}

func (c *caller) watch(ctx context.Context, call *admission.Call, req watchRequest) (*watch, error) {
	root, err := c.path(call, admission.Read, pathOf(req))
	if err != nil {
		return nil, err
	}
	w := &watch{root: root}
	if req.GetIncludeEntry() {
		w.entries = &describer{call: call}
	}
	if most := call.PolicyTimeout(); most > 0 {
		ctx, w.stop = context.WithTimeoutCause(ctx, most, contract.ErrTimeout.Errorf("the watch reached the policy's limit of %v", most).Suggest("Watch again."))
	} else {
		ctx, w.stop = context.WithCancel(ctx)
	}
	options := files.WatchOptions{Recursive: req.GetRecursive(), Keep: root.allows(call), LocalOnly: !req.GetAllowNetworkMounts()}
	if w.Watcher, err = files.Watch(ctx, root.resolved, options); err != nil {
		w.stop()
		return nil, err
	}
	return w, nil
}

func (w *watch) message(event files.Event) *envdv1.FilesystemEvent {
	name := w.root.relative(event.Path)
	message := &envdv1.FilesystemEvent{Name: text(name), RawName: unlessText(name), Type: eventTypes[event.Op]}
	if w.entries != nil && event.Op != files.Removed && event.Op != files.Renamed {
		message.Entry, _ = w.entries.stat(w.root.below(event.Path)) // It may be gone by now.
	}
	return message
}

func (filesystemService) WatchDir(ctx context.Context, req *envdv1.WatchDirRequest, stream *connect.ServerStream[envdv1.WatchDirResponse]) error {
	_, err := admitted(ctx, contract.EndpointFilesWatch, req, func(c *caller, call *admission.Call) (*struct{}, error) {
		w, err := c.watch(ctx, call, req)
		if err != nil {
			return nil, err
		}
		defer w.stop()
		reply := &envdv1.WatchDirResponse{Event: &envdv1.WatchDirResponse_Start{Start: &envdv1.WatchDirResponse_StartEvent{}}}
		for {
			if err := stream.Send(reply); err != nil {
				return nil, err
			}
			select {
			case <-time.After(c.keepalive()):
				reply.Event = &envdv1.WatchDirResponse_Keepalive{Keepalive: &envdv1.WatchDirResponse_KeepAlive{}}
			case event, open := <-w.Events():
				if !open {
					return nil, w.Err()
				}
				reply.Event = &envdv1.WatchDirResponse_Filesystem{Filesystem: w.message(event)}
			}
		}
	})
	return err
}

// pollingWatcher queues the events of a watch until they are fetched.
type pollingWatcher struct {
	watch   *watch
	creator string
	idle    *time.Timer

	mu     sync.Mutex
	queued []*envdv1.FilesystemEvent
	err    error
}

func (p *pollingWatcher) collect() {
	defer p.watch.stop()
	for event := range p.watch.Events() {
		if !p.push(p.watch.message(event)) {
			return
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = p.watch.Err()
}

func (p *pollingWatcher) push(event *envdv1.FilesystemEvent) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queued) == maxQueuedEvents {
		p.err = contract.ErrOutputDropped.Errorf("the watcher ended with %d events that nobody fetched", maxQueuedEvents).
			Suggest("Create it again, and fetch its events more often.")
		return false
	}
	p.queued = append(p.queued, event)
	return true
}

// drain gives the watch's error only after its last event.
func (p *pollingWatcher) drain() (events []*envdv1.FilesystemEvent, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle.Reset(watcherIdleLimit)
	if events, p.queued = p.queued, nil; len(events) == 0 {
		return nil, p.err
	}
	return events, nil
}

type watchers struct {
	mu   sync.Mutex
	byID map[string]*pollingWatcher
}

func (ws *watchers) add(p *pollingWatcher) (id string, err error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if len(ws.byID) == maxWatchers {
		return "", contract.ErrProcessLimit.Errorf("there are %d polling watchers, which is the limit", maxWatchers).
			Suggest("Remove those that are no longer needed.")
	}
	if ws.byID == nil {
		ws.byID = map[string]*pollingWatcher{}
	}
	id = rand.Text()
	ws.byID[id] = p
	p.idle = time.AfterFunc(watcherIdleLimit, func() { ws.remove(id) })
	return id, nil
}

func (ws *watchers) get(id string, c *caller) (*pollingWatcher, error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if p := ws.byID[id]; p != nil && p.creator == c.identity.ID {
		return p, nil
	}
	return nil, contract.ErrRouteNotFound.Errorf("watcher with id %s not found", id).Suggest("Create it again.")
}

func (ws *watchers) remove(id string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.end(id)
}

func (ws *watchers) closeAll() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for id := range ws.byID {
		ws.end(id)
	}
}

func (ws *watchers) end(id string) {
	if p := ws.byID[id]; p != nil {
		delete(ws.byID, id)
		p.idle.Stop()
		p.watch.stop()
	}
}

func (s filesystemService) CreateWatcher(ctx context.Context, req *envdv1.CreateWatcherRequest) (*envdv1.CreateWatcherResponse, error) {
	c := callerOf(ctx)
	call, err := c.admit(contract.EndpointFilesWatch, req)
	if err != nil {
		return nil, wire.ToRPCError(err)
	}
	p, reply := &pollingWatcher{creator: c.identity.ID}, &envdv1.CreateWatcherResponse{}
	if p.watch, err = c.watch(context.Background(), call, req); err == nil {
		if reply.WatcherId, err = s.watchers.add(p); err != nil {
			p.watch.stop()
		}
	}
	if err != nil {
		call.Finish(err)
		return nil, wire.ToRPCError(err)
	}
	// The call lasts as long as the watch, and fetching and removing are part of it.
	go func() {
		defer call.Finish(nil)
		p.collect()
	}()
	return reply, nil
}

func (s filesystemService) GetWatcherEvents(ctx context.Context, req *envdv1.GetWatcherEventsRequest) (*envdv1.GetWatcherEventsResponse, error) {
	reply := &envdv1.GetWatcherEventsResponse{}
	p, err := s.watchers.get(req.GetWatcherId(), callerOf(ctx))
	if err == nil {
		reply.Events, err = p.drain()
	}
	return reply, wire.ToRPCError(err)
}

func (s filesystemService) RemoveWatcher(ctx context.Context, req *envdv1.RemoveWatcherRequest) (*envdv1.RemoveWatcherResponse, error) {
	_, err := s.watchers.get(req.GetWatcherId(), callerOf(ctx))
	if err == nil {
		s.watchers.remove(req.GetWatcherId())
	}
	return &envdv1.RemoveWatcherResponse{}, wire.ToRPCError(err)
}
