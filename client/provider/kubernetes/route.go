package kubernetes

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// serverURL names no real host, since the route makes the connections.
const serverURL = "http://localhost"

func (p *Provider) handle(ctx context.Context, s sandbox) (*provider.Handle, error) {
	var secret corev1.Secret
	if err := p.api.on(p.api.Get(), corev1.ResourceSecrets).Name(s.secretName()).Do(ctx).Into(&secret); err != nil {
		return nil, p.explainFor(ctx, s.id(), "get the Secret", err)
	}
	info, err := s.info()
	return &provider.Handle{Info: info, Token: string(secret.Data[tokenKey]), Server: provider.Route{
		URL: serverURL, Dial: func(ctx context.Context) (net.Conn, error) { return p.dial(ctx, s) },
	}}, err
}

// current asks the cluster for a Pod's state before each connection: the address and the name of
// a Pod that has ended may be another's by now.
func (p *Provider) current(ctx context.Context, s sandbox) (sandbox, error) {
	now, err := p.api.pod(ctx, s.Name)
	switch {
	case apierrors.IsNotFound(err) || err == nil && (now.UID != s.UID || !now.live()):
		return now, p.notFound(s.id())
	case err != nil:
		return now, transport.Lost(err) // worth repeating: an API server comes back
	case now.Status.PodIP == "":
		return now, transport.Lost(net.InvalidAddrError("its Pod has no address yet"))
	}
	return now, nil
}

func (p *Provider) dial(ctx context.Context, s sandbox) (net.Conn, error) {
	s, err := p.current(ctx, s)
	if err != nil {
		return nil, err
	}
	// A Pod that was made from inside the cluster has no way recorded, and its runtime class is the only sign.
	recorded := Reach(s.Annotations[containers.ReachAnnotation])
	if p.mayExec && (recorded == ReachExec || recorded == "" && s.Spec.RuntimeClassName != nil) {
		conn, err := p.dialBy(ctx, s, ReachExec)
		if recorded == ReachExec || !errors.Is(err, contract.ErrAuthentication) {
			return conn, err
		}
	}
	return p.dialBy(ctx, s, p.options.Reach)
}

func (p *Provider) dialBy(ctx context.Context, s sandbox, way Reach) (net.Conn, error) {
	switch way {
	case ReachAddress:
		return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(s.Status.PodIP, strconv.Itoa(control.InjectedPort)))
	case ReachExec:
		conn, err := p.exec(ctx, s, serverContainer, control.InjectedServer, control.RelayArg)
		return conn, upgradeError("run a process in the Pod", err)
	}
	conn, err := p.forward(ctx, s)
	return conn, upgradeError("forward a port of the Pod", err)
}

// upgradeError returns the coded form of a failure to open a stream through the API server, and nil for nil.
func upgradeError(doing string, err error) error {
	switch {
	case err == nil:
		return nil
	case strings.Contains(err.Error(), "is forbidden"): // client-go keeps only the text of the status
		return contract.ErrAuthentication.Errorf("%s: %w", doing, err).Suggest(grantRole)
	}
	return transport.Lost(err)
}
