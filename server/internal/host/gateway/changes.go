package gateway

import (
	"bufio"
	"io"
	"net"
	"os"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/host/egress"
	"github.com/agent-sandbox-go/abx/server/internal/orders"
)

const (
	// changesSocket is out of the sandbox's reach: each container has a /dev of its own, and can write to it.
	changesSocket = "/dev/abx-gateway.sock"
	changeTimeout = 30 * time.Second
)

// SetNetwork joins standard input and output to the gateway that runs in this container.
func SetNetwork([]string) error {
	conn, err := net.Dial("unix", changesSocket)
	if err != nil {
		return err
	}
	go func() { _, _ = io.Copy(conn, os.Stdin) }() // a failure shows in the other direction too
	_, err = io.Copy(os.Stdout, conn)
	return err
}

func serveChanges(listener net.Listener, proxy *egress.Proxy, hasAuthority bool) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, until some connection closes
			continue
		}
		_ = conn.SetDeadline(time.Now().Add(changeTimeout))
		_, _ = protodelim.MarshalTo(conn, control.NewOutcome(change(conn, proxy, hasAuthority))) // a caller that hears nothing takes it for a failure
		conn.Close()
	}
}

func change(from io.Reader, proxy *egress.Proxy, hasAuthority bool) error {
	network := &controlv1.Network{}
	if err := (protodelim.UnmarshalOptions{MaxSize: control.MaxBytes}).UnmarshalFrom(bufio.NewReader(from), network); err != nil {
		return err
	}
	if err := orders.CheckKnown(&controlv1.Launch{Version: control.Version}, network); err != nil {
		return err
	}
	if len(network.GetRequestRules()) > 0 && !hasAuthority {
		return contract.ErrConflict.Errorf("only a sandbox that was created with a request rule or a secret can be given request rules").
			Suggest("Create it with a rule for any host. The rule need set no header.")
	}
	rules, err := newRules(network)
	if err == nil {
		proxy.SetRules(rules)
	}
	return err
}

func newRules(network *controlv1.Network) (*egress.Rules, error) {
	if len(network.GetHostPorts()) > 0 {
		return nil, contract.ErrFeatureNotSupported.Errorf("a container cannot reach the host's loopback")
	}
	rules, err := egress.NewRules(network.GetOff(), network.GetAllow(), network.GetDeny())
	if err != nil {
		return nil, err
	}
	return rules, rules.AddRequestRules(network.GetRequestRules())
}
