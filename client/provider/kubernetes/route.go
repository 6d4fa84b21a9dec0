package kubernetes

import (
	"context"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract/control"
)

func (p *Provider) handle(ctx context.Context, s sandbox) (*provider.Handle, error) {
	var secret corev1.Secret
	if err := p.api.on(p.api.Get(), corev1.ResourceSecrets).Name(s.secretName()).Do(ctx).Into(&secret); err != nil {
		return nil, p.explainFor(ctx, s.id(), "get the Secret", err)
	}
	info, err := s.info()
	return &provider.Handle{Info: info, Token: string(secret.Data[tokenKey]), Server: provider.Route{
		URL: "http://localhost", Dial: func(ctx context.Context) (net.Conn, error) { return p.dial(ctx, s) },
	}}, err
}

// dial asks the cluster each time: the address and the name of a Pod that has ended may be another's by now.
func (p *Provider) dial(ctx context.Context, s sandbox) (net.Conn, error) {
	now, err := p.api.pod(ctx, s.Name)
	switch {
	case apierrors.IsNotFound(err) || err == nil && (now.UID != s.UID || !now.live()):
		return nil, p.notFound(s.id())
	case err != nil:
		return nil, transport.Lost(err) // worth repeating: an API server comes back
	case now.Status.PodIP == "":
		return nil, transport.Lost(net.InvalidAddrError("its Pod has no address yet"))
	case p.options.Reach == ReachAddress:
		return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(now.Status.PodIP, strconv.Itoa(control.InjectedPort)))
	}
	return p.forward(ctx, s)
}
