package kubernetes_test

import (
	"io"
	"log"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/kubernetes"
)

func newRepository(t *testing.T) string {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String() + "/snapshots"
}

func TestSnapshots(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spec                 client.Spec
		change, read, expect string
	}{
		"as root": {
			client.Spec{User: "nobody", Workdir: "/srv/new", Env: map[string]string{"API_KEY": "hush"}},
			"sudo rm /bin/vi; sudo touch /etc/added; head -c 9000000 /dev/urandom > large; sha256sum large > sum",
			"echo $(id -u) $PWD $API_KEY $(sha256sum -c sum) $(stat -c %u large /etc/added) $(ls /bin/vi)", "65534 /srv/new large: OK 65534 0",
		},
		"as the image's user": {
			client.Spec{Image: os.Getenv("ABX_TEST_KUBERNETES_NONROOT_IMAGE")},
			"mkdir /tmp/d; echo kept > /tmp/d/f; chmod 500 /tmp/d", "echo $(cat /tmp/d/f) $(stat -c %u:%a /tmp/d)", "kept 4321:500",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, options := newNamespace(t), kubernetes.Options{SnapshotRepository: newRepository(t)}
			if c.spec.User+c.spec.Image == "" {
				testbed.Missing(t, "set ABX_TEST_KUBERNETES_NONROOT_IMAGE")
			}
			sb := n.create(options, c.spec)
			expectOutput(t, sb, c.change, "")
			// The second snapshot must not depend on the first.
			first := must(sb.Snapshot(t.Context(), nil))
			second := must(n.create(options, client.Spec{Snapshot: first.ID}).Snapshot(t.Context(), nil))
			check(t, must(client.New(client.Options{Provider: n.provider(options)})).DeleteSnapshot(t.Context(), first.ID))
			expectOutput(t, n.create(options, client.Spec{Snapshot: second.ID}), c.read, c.expect)
			_, err := n.try(kubernetes.Options{}, client.Spec{Snapshot: second.ID})
			expectError(t, err, client.ErrFeatureNotSupported)
		})
	}
}
