package containers

import (
	"bufio"
	"bytes"
	"context"
	"encoding/pem"
	"net"
	"os"
	"strings"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/launch"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// A gateway is a second container, which owns a sandbox's network and holds its rules and secrets.

// GatewayMemoryMiB is a gateway's limit, which has room for as many connections as it carries.
const GatewayMemoryMiB = 256

// GatewayCapabilities returns the only Linux capabilities that a gateway has. With the last it
// leaves behind the files that an engine shares between it and the sandbox.
func GatewayCapabilities() []string { return []string{"NET_ADMIN", "NET_RAW", "SYS_CHROOT"} }

// NeedsGateway reports whether a spec has egress rules or secrets.
func NeedsGateway(spec provider.Spec) bool {
	return len(spec.Network.Allow)+len(spec.Network.Deny)+len(spec.Network.RequestRules)+len(spec.Secrets) > 0
}

// NoGateway is the error for a change of the network of a sandbox that has no gateway.
func NoGateway(providerName string) error {
	return contract.ErrFeatureNotSupported.Errorf("the sandbox was created without egress rules, so nothing guards its network").
		Suggest("Create it with a rule, such as --allow '*', or set " + providerName + ".gateway to true.")
}

// DescribeGateway returns the encoded description of a sandbox's gateway. The authorities that this
// machine trusts are large, so they are in it only if it will need them, or withRoots.
func DescribeGateway(spec provider.Spec, withRoots bool) (_ []byte, err error) {
	description := &controlv1.GatewayLaunch{Launch: &controlv1.Launch{Version: control.Version, Release: contract.Version}}
	if description.Network, err = launch.Network(spec.Network); err != nil {
		return nil, err
	}
	if description.Secrets, err = launch.Secrets(spec.Secrets); err != nil {
		return nil, err
	}
	if endsTLS := len(spec.Secrets)+len(spec.Network.RequestRules) > 0; endsTLS || withRoots {
		if description.Roots = trustedRoots(); description.Roots == nil && endsTLS {
			return nil, contract.ErrConfig.Errorf("secrets and request rules need the certificate authorities that verify their hosts, and this machine has no file of them").
				Suggest("Name one, in PEM, in SSL_CERT_FILE.")
		}
	}
	return launch.Marshal(description)
}

// trustedRoots leaves out the private key that some people keep in the same file.
func trustedRoots() (roots []byte) {
	for _, path := range []string{
		os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	} {
		bundle, err := os.ReadFile(path)
		for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
			if strings.HasSuffix(block.Type, "CERTIFICATE") {
				roots = append(roots, pem.EncodeToMemory(block)...)
			}
		}
		if err == nil {
			break
		}
	}
	return roots
}

// Outcome returns what a gateway has said of its start, or nil if it has not yet.
func (l *LogTail) Outcome() *controlv1.Outcome {
	_, rest, _ := bytes.Cut(l.last, []byte(control.OutcomePrefix))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	outcome := &controlv1.Outcome{}
	if protojson.Unmarshal(line, outcome) != nil {
		return nil
	}
	return outcome
}

// SetNetwork gives a gateway new rules. dial runs control.SetNetworkArg in its container.
func SetNetwork(ctx context.Context, network provider.Network, dial func() (net.Conn, error)) error {
	rules, err := launch.Network(network)
	if err != nil {
		return err
	}
	conn, err := dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	outcome := &controlv1.Outcome{}
	if _, err = protodelim.MarshalTo(conn, rules); err == nil {
		err = protodelim.UnmarshalFrom(bufio.NewReader(conn), outcome)
	}
	if err != nil {
		return contract.ErrConnection.Errorf("the sandbox's gateway has not confirmed the rules: %w", err).Suggest("Try again.")
	}
	return control.OutcomeError(outcome)
}
