package kubernetes_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"path"
	"slices"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider/kubernetes"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// likeGVisor makes each port-forward end in a network namespace where nothing listens, as
// it does for a Pod of gVisor or Kata: the forward goes to an idle Pod instead.
func (n namespace) likeGVisor() namespace {
	n.kubectl("run", "idle", "--image", n.image, "--", "sleep", "3600")
	n.kubectl("wait", "pod/idle", "--for=condition=Ready", "--timeout=2m")
	n.wrap = func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if path.Base(r.URL.Path) == "portforward" {
				r = r.Clone(r.Context())
				r.URL.Path = path.Join(r.URL.Path, "../../idle/portforward")
			}
			return next.RoundTrip(r)
		})
	}
	return n
}

func TestAPodThatPortForwardCannotReach(t *testing.T) {
	t.Parallel()
	n := newNamespace(t).likeGVisor()
	ctx := t.Context()
	created := n.create(kubernetes.Options{}, client.Spec{})

	// Another process finds the way too, and large transfers are exact.
	sb := must(must(client.New(client.Options{Provider: n.provider(kubernetes.Options{})})).Connect(ctx, created.ID()))
	defer sb.Close()
	content := must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 8<<20)))
	check(t, sb.Files().Write(ctx, "/tmp/large", bytes.NewReader(content)))
	if printed := must(sb.Command(ctx, "cat", "/tmp/large").Output()); !bytes.Equal(printed, content) {
		t.Errorf("%d bytes came back, and differ", len(printed))
	}

	_, err := n.try(kubernetes.Options{Reach: kubernetes.ReachPortForward}, client.Spec{})
	expectError(t, err, client.ErrSandboxCreation, "cannot be reached by port-forward", "kubernetes.reach")
}

func TestARoleWithoutExec(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.kubectl("patch", "role", "abx", "--type=json", "-p", `[{"op": "replace", "path": "/rules/2/resources", "value": ["pods/portforward"]}]`)
	expectOutput(t, n.create(kubernetes.Options{}, client.Spec{}), "echo ok", "ok")
	_, err := n.likeGVisor().try(kubernetes.Options{}, client.Spec{})
	expectError(t, err, client.ErrSandboxCreation, "pods/exec", "rbac.yaml")
}

// The cluster of the other tests enforces no NetworkPolicy, so this one reads the rules.
func TestNetworkPolicyAdmitsNodeLocalDNS(t *testing.T) {
	var policy networkingv1.NetworkPolicy
	check(t, yaml.UnmarshalStrict(must(os.ReadFile("manifests/network-policy.yaml")), &policy))
	for destination, want := range map[string]bool{
		"169.254.20.10:53":   true, // the cache's own address
		"10.96.0.10:53":      true, // the Service's, which the cache takes over
		"[fd00::a]:53":       true,
		"203.0.113.1:443":    true,
		"169.254.169.254:80": false,
		"10.96.0.1:443":      false,
	} {
		to := netip.MustParseAddrPort(destination)
		admits := func(rule networkingv1.NetworkPolicyEgressRule) bool {
			hasPort := func(port networkingv1.NetworkPolicyPort) bool { return port.Port.IntValue() == int(to.Port()) }
			covers := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(to.Addr()) }
			hasAddress := func(peer networkingv1.NetworkPolicyPeer) bool {
				return peer.IPBlock != nil && covers(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, covers)
			}
			return (rule.Ports == nil || slices.ContainsFunc(rule.Ports, hasPort)) && (rule.To == nil || slices.ContainsFunc(rule.To, hasAddress))
		}
		if got := slices.ContainsFunc(policy.Spec.Egress, admits); got != want {
			t.Errorf("%s is admitted: %t", destination, got)
		}
	}
}
