// Package gateway runs egress for a sandbox of Docker or Kubernetes, in a container of its own.
//
// The two containers share a network namespace, and no process or secret. The gateway has the
// capabilities that change that network, and the sandbox has none of them:
//
//  1. The gateway seals the namespace, so that only its own sockets lead out.
//  2. It catches the sandbox's connections, as the supervisor of a local sandbox does.
//  3. It greets the sandbox's server, which has started nothing until then.
//  4. When either ends, so does the other. The seal stays.
package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/capture"
	"github.com/agent-sandbox-go/abx/server/internal/host/egress"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/layout/sandboxaddr"
	"github.com/agent-sandbox-go/abx/server/internal/loopback"
	"github.com/agent-sandbox-go/abx/server/internal/orders"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// joinTimeout ends a gateway whose sandbox never starts. It is as long as a provider waits for that.
const joinTimeout = 10 * time.Minute

// Seal closes the network, and then runs the stage that args name.
func Seal(args []string) error {
	if err := seal(); err != nil {
		return errors.New(outcomeLine(err))
	}
	return unix.Exec(stage.Self, append([]string{os.Args[0]}, args...), os.Environ())
}

func seal() error { return unenforceable(capture.Seal(control.InjectedPort)) }

func unenforceable(err error) error {
	if err == nil {
		return nil
	}
	return contract.ErrFeatureNotSupported.Errorf("the sandbox's network cannot be guarded: %w", err).
		Suggest("A gateway needs a kernel with nf_tables, nft_log, nft_tproxy, nft_fib_ipv4 and nfnetlink_log. gVisor has none of them.")
}

func outcomeLine(err error) string {
	encoded, _ := protojson.Marshal(control.NewOutcome(err)) // an outcome that is left empty is a failure too
	return control.OutcomePrefix + string(encoded)
}

// Run serves one sandbox until its server has ended.
func Run(args []string) error {
	door, greeting, err := start(args)
	if err != nil {
		return errors.New(outcomeLine(err))
	}
	fmt.Println(outcomeLine(nil))
	_ = door.SetDeadline(time.Now().Add(joinTimeout)) // it is open
	server, err := door.Accept()
	if err = errors.Join(err, door.Close()); err != nil {
		return fmt.Errorf("wait for the sandbox's server: %w", err)
	}
	if err := json.NewEncoder(server).Encode(greeting); err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, server) // however it ends, the server has gone
	return nil
}

func start(args []string) (*net.UnixListener, *layout.Greeting, error) {
	launch, err := readLaunch(args)
	if err != nil {
		return nil, nil, err
	}
	rules, err := newRules(launch.GetNetwork())
	if err != nil {
		return nil, nil, err
	}
	secrets, err := egress.NewSecrets(launch.GetSecrets())
	if err == nil && secrets == nil && len(launch.GetNetwork().GetRequestRules()) > 0 {
		secrets, err = egress.NoSecrets()
	}
	if err != nil {
		return nil, nil, err
	}
	if err := seal(); err != nil {
		return nil, nil, err
	}
	changes, err := net.Listen("unix", changesSocket)
	if err != nil {
		return nil, nil, err
	}
	if len(launch.GetRoots()) == 0 {
		launch.Roots = egress.HostRoots()
	}
	if err := keepOwnResolver(); err != nil {
		return nil, nil, err
	}
	proxy := egress.New(outside(launch.GetRoots()), rules, secrets)
	if err := catchConnections(proxy); err != nil {
		return nil, nil, err
	}
	go serveChanges(changes, proxy, secrets != nil)
	door, err := net.ListenUnix("unix", &net.UnixAddr{Name: layout.GatewaySocket})
	return door, newGreeting(launch, secrets), err
}

func readLaunch(args []string) (*controlv1.GatewayLaunch, error) {
	if len(args) != 1 {
		return nil, errors.New("give the path of one description")
	}
	file, err := os.Open(args[0])
	if err != nil {
		return nil, err
	}
	defer file.Close()
	_ = os.Remove(args[0]) // a mounted Secret is read-only
	launch := &controlv1.GatewayLaunch{}
	if err := orders.Read(file, launch); err != nil {
		return nil, err
	}
	return launch, orders.CheckKnown(launch.GetLaunch(), launch)
}

func catchConnections(proxy *egress.Proxy) error {
	listener, err := net.Listen("tcp4", netip.AddrPortFrom(sandboxaddr.Localhost, layout.ProxyPort).String())
	if err != nil {
		return err
	}
	go func() { _ = proxy.Serve(listener) }() // it ends with the process
	sockets, err := loopback.OpenCaptureSockets()
	if err == nil {
		_, err = capture.Start(sockets, proxy, nil, capture.Sealed)
	}
	return unenforceable(err)
}

func newGreeting(launch *controlv1.GatewayLaunch, secrets *egress.Secrets) *layout.Greeting {
	hostname, _ := os.Hostname() // the sandbox has the same
	greeting := &layout.Greeting{Defaults: egress.ProxyEnv(hostname), Placeholders: map[string]string{}}
	if secrets != nil {
		greeting.Files = egress.TrustFiles(secrets.Certificate(), launch.GetRoots())
		maps.Copy(greeting.Defaults, egress.TrustEnv())
	}
	for _, secret := range launch.GetSecrets() {
		greeting.Placeholders[secret.GetName()] = egress.Placeholder(secret.GetName())
	}
	return greeting
}
