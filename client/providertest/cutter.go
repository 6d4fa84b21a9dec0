package providertest

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"sync"

	"github.com/agent-sandbox-go/abx/client/provider"
)

// cutter is a provider that can cut the connections to the sandboxes that it has found.
type cutter struct {
	provider.Provider
	mu   sync.Mutex
	open []net.Conn
}

func (c *cutter) Connect(ctx context.Context, id string) (*provider.Handle, error) {
	handle, err := c.Provider.Connect(ctx, id)
	if err != nil {
		return nil, err
	}
	handle.Server = c.watch(handle.Server)
	if hosted := handle.Hosted; hosted != nil {
		watched := *hosted
		watched.Port = func(port int) provider.Route { return c.watch(hosted.Port(port)) }
		handle.Hosted = &watched
	}
	return handle, nil
}

func (c *cutter) watch(route provider.Route) provider.Route {
	watched := route
	watched.Dial = func(ctx context.Context) (net.Conn, error) {
		conn, err := dial(ctx, route)
		if err == nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.open = append(c.open, conn)
		}
		return conn, err
	}
	return watched
}

func dial(ctx context.Context, route provider.Route) (net.Conn, error) {
	if route.Dial != nil {
		return route.Dial(ctx)
	}
	to, err := url.Parse(route.URL)
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(to.Hostname(), cmp.Or(to.Port(), to.Scheme)))
}

// cut closes every connection, and says how many there were.
func (c *cutter) cut() int {
	c.mu.Lock()
	open := c.open
	c.open = nil
	c.mu.Unlock()
	for _, conn := range open {
		conn.Close()
	}
	return len(open)
}
