package serve

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
)

const (
	// A link is checked against the provider this often, since another copy may have paused the sandbox.
	linkFresh = 2 * time.Second
	linkIdle  = time.Minute
	// maxConnections bounds the requests in progress to one sandbox.
	maxConnections = 1024
)

// link is the way to one sandbox. It is only a cache.
type link struct {
	// wantsLocalhost is the memory of [hostFallback].
	wantsLocalhost sync.Map

	handle *provider.Handle
	// server leads to abx-server, and ports through it to the sandbox's other ports.
	server, ports *http.Transport

	// The links' lock guards the rest.
	users         int
	checked, used time.Time
	dropped       bool
}

type links struct {
	mu    sync.Mutex
	byID  map[string]*link
	swept time.Time
}

// link returns the way to a sandbox that is running, or that traffic resumes. Give it back with put.
func (s *Service) link(ctx context.Context, id string) (*link, error) {
	if l := s.links.get(id, nil); l != nil {
		return l, nil
	}
	handle, err := s.find(ctx, id)
	if err == nil && handle.Info.State != provider.StateRunning && !resumesOnTraffic(handle.Info) {
		release(handle)
		err = errNotRunning(handle.Info)
	}
	if err != nil {
		s.links.drop(id)
		return nil, err
	}
	fresh := &link{handle: handle, server: transport.NewHTTP(s.Settings, handle.Server.Dial), ports: transport.NewHTTP(s.Settings, nil)}
	fresh.server.Proxy, fresh.ports.Proxy = nil, nil
	fresh.ports.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
		port, _ := strconv.Atoi((&url.URL{Host: address}).Port())
		return controlclient.Client{Route: handle.Server, Token: handle.Token}.Dial(ctx, port)
	}
	l := s.links.get(id, fresh)
	if l != fresh {
		release(handle)
	}
	return l, nil
}

// tokenOf returns a listed sandbox's token. That never changes, so a link of any age has it,
// and a wrong signature does not cost the provider a call for each sandbox.
func (s *Service) tokenOf(ctx context.Context, info provider.Info) (string, error) {
	s.links.mu.Lock()
	l := s.links.byID[info.ID]
	s.links.mu.Unlock()
	if l != nil && l.handle.Info.CreatedAt.Equal(info.CreatedAt) { // a retry key gives its id again
		return l.handle.Token, nil
	}
	l, err := s.link(ctx, info.ID)
	if err != nil {
		return "", err
	}
	defer s.links.put(l)
	return l.handle.Token, nil
}

// get takes the cached link if it was checked lately. Given one that was just
// made, it takes the cached one if that leads to the same sandbox, and else that one.
func (ls *links) get(id string, fresh *link) *link {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	now, l := time.Now(), ls.byID[id]
	if fresh != nil {
		if l != nil && l.handle.Token != fresh.handle.Token {
			ls.dropLocked(l)
			l = nil
		}
		if ls.byID == nil {
			ls.byID = map[string]*link{}
		}
		if l == nil {
			l, ls.byID[id] = fresh, fresh
		}
		l.checked = now
	}
	if l == nil || now.Sub(l.checked) > linkFresh {
		return nil
	}
	l.users, l.used = l.users+1, now
	if now.Sub(ls.swept) > linkIdle {
		ls.swept = now
		for _, other := range ls.byID {
			if now.Sub(other.used) > linkIdle {
				ls.dropLocked(other)
			}
		}
	}
	return l
}

func (ls *links) crowded(l *link) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return l.users > maxConnections
}

func (ls *links) put(l *link) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l.users--; l.dropped {
		l.closeIfUnused()
	}
}

func (ls *links) drop(id string) {
	ls.dropIf(func(l *link) bool { return l.handle.Info.ID == id })
}

func (ls *links) dropIf(selected func(*link) bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.byID {
		if selected(l) {
			ls.dropLocked(l)
		}
	}
}

func (ls *links) dropLocked(l *link) {
	delete(ls.byID, l.handle.Info.ID)
	l.dropped = true
	l.closeIfUnused()
}

func (l *link) closeIfUnused() {
	if l.users == 0 {
		l.server.CloseIdleConnections()
		l.ports.CloseIdleConnections()
		go release(l.handle)
	}
}
