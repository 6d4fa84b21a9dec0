package microvm

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// rehearse makes one call to a server that has just booted. Much of the server is built at its
// first call, and what is built before the snapshot is built once, in memory that all copies share.
func rehearse(ctx context.Context, l *link, setup *vmlink.Setup) error {
	launch := &controlv1.Launch{}
	if err := proto.Unmarshal(setup.Launch, launch); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return l.dial(ctx, vmlink.ToServer)
	}}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/process.Process/List", strings.NewReader(""))
	if err != nil {
		return err
	}
	request.Header = http.Header{"Content-Type": {"application/proto"}, "X-Access-Token": {launch.GetToken()}}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	_, err = io.Copy(io.Discard, io.LimitReader(reply.Body, 1<<20)) // a policy may refuse the call, which does as well
	return err
}
