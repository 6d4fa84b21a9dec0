package kubernetes_test

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/kubernetes"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var check, expectError = testbed.Check, testbed.ExpectError

// namespace is a test's own, in the cluster that the user has named. It has our manifests,
// and its provider has no permission beyond theirs.
type namespace struct {
	t                  testing.TB
	name, token, image string
	// wrap, if set, lies between the provider and the API server.
	wrap func(http.RoundTripper) http.RoundTripper
}

func newNamespace(t testing.TB) namespace {
	n := namespace{t: t, name: "abx-test-" + ids.New(""), image: testbed.Image(t, testbed.KubernetesImageEnv)}
	testbed.Need(t, "kubectl")
	n.kubectl("create", "namespace", n.name)
	t.Cleanup(func() { n.kubectl("delete", "namespace", n.name, "--wait=false") })
	n.kubectl("label", "namespace", n.name, "pod-security.kubernetes.io/enforce=baseline")
	n.kubectl("apply", "--validate=false", "-f", "manifests")
	n.kubectl("wait", "--for=create", "serviceaccount/default")
	n.token = n.kubectl("create", "token", "abx")
	return n
}

func (n namespace) admitGateways() {
	n.kubectl("label", "--overwrite", "namespace", n.name, "pod-security.kubernetes.io/enforce=privileged")
}

// host returns the address at which Pods reach this machine, or "" if it is not their node.
func (n namespace) host() string {
	address := n.kubectl("get", "nodes", "-o", "jsonpath={.items[0].status.addresses[0].address}")
	listener, err := net.Listen("tcp", net.JoinHostPort(address, "0"))
	if err != nil {
		return ""
	}
	listener.Close()
	return address
}

func (n namespace) kubectl(args ...string) string {
	n.t.Helper()
	var stderr strings.Builder
	cmd := exec.Command("kubectl", append([]string{"--namespace", n.name}, args...)...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		n.t.Fatalf("kubectl %q: %v\n%s", args, err, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func (n namespace) provider(options kubernetes.Options) *kubernetes.Provider {
	user := must(clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig())
	options.Config, options.Namespace = rest.AnonymousClientConfig(user), n.name
	options.Config.BearerToken = n.token
	options.Config.WrapTransport = n.wrap
	if options.InitImage == "" {
		options.InitImage = os.Getenv("ABX_KUBERNETES_INIT_IMAGE")
	}
	return must(kubernetes.New(options))
}

func (n namespace) try(options kubernetes.Options, spec client.Spec) (*client.Sandbox, error) {
	if spec.Image+spec.Snapshot == "" {
		spec.Image = n.image
	}
	sb, err := must(client.New(client.Options{Provider: n.provider(options)})).Create(n.t.Context(), spec)
	if err == nil {
		n.t.Cleanup(func() { check(n.t, sb.Kill(context.Background())) })
	}
	return sb, err
}

func (n namespace) create(options kubernetes.Options, spec client.Spec) *client.Sandbox {
	n.t.Helper()
	sb, err := n.try(options, spec)
	check(n.t, err)
	return sb
}

func (n namespace) pods() []corev1.Pod {
	var list corev1.PodList
	check(n.t, json.Unmarshal([]byte(n.kubectl("get", "pods", "-o", "json")), &list))
	return list.Items
}

func (n namespace) awaitEmpty() {
	n.t.Helper()
	testbed.Eventually(n.t, "no Pod or Secret is left", func() bool { return n.kubectl("get", "pods,secrets", "-o", "name") == "" })
}

func expectOutput(t testing.TB, sb *client.Sandbox, line, want string) {
	t.Helper()
	result, err := sb.Shell(t.Context(), line)
	if got := strings.TrimSpace(string(result.Stdout)); err != nil || got != want {
		t.Errorf("%s: got %q, want %q: %v %s", line, got, want, err, result.Stderr)
	}
}
