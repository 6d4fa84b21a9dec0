package kubernetes_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/kubernetes"
	"github.com/agent-sandbox-go/abx/client/providertest"
	"github.com/agent-sandbox-go/abx/contract/control"
)

func TestProviderSuite(t *testing.T) {
	t.Parallel()
	const namespaceEnv = "TEST_NAMESPACE"
	n := namespace{t: t, image: testbed.Image(t, testbed.KubernetesImageEnv)}
	var isChild bool
	if n.name, n.token, isChild = strings.Cut(os.Getenv(namespaceEnv), " "); !isChild {
		n = newNamespace(t)
		n.admitGateways()
	}
	providertest.Run(t, n.provider(kubernetes.Options{SnapshotRepository: newRepository(t)}),
		providertest.Options{Image: n.image, Host: n.host(), ChildEnv: []string{namespaceEnv + "=" + n.name + " " + n.token}})
}

func TestPod(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "manifests")
	sb := n.create(kubernetes.Options{
		PullSecrets: []string{"mine"}, NodeSelector: map[string]string{"kubernetes.io/os": "linux"}, MaxLifetime: time.Hour,
		Resources: client.Resources{CPUs: 0.25, MemoryMiB: 512},
	}, client.Spec{User: "nobody", Workdir: "/srv/new", Env: map[string]string{"API_KEY": "hush"}, Resources: client.Resources{MemoryMiB: 64, DiskMiB: 200}})

	pod := n.pods()[0]
	if limits := pod.Spec.Containers[0].Resources.Limits; limits.Cpu().String()+limits.Memory().String()+limits.StorageEphemeral().String() != "250m64Mi200Mi" ||
		pod.Spec.ImagePullSecrets[0].Name != "mine" || len(pod.Spec.NodeSelector) != 1 || *pod.Spec.ActiveDeadlineSeconds != 3600 {
		t.Errorf("the Pod is %v", &pod.Spec)
	}
	if strings.Contains(pod.String(), "hush") {
		t.Error("the sandbox's variables are in the Pod")
	}
	expectOutput(t, sb, `touch file; echo $(id -u) $PWD $API_KEY $(ls . /.abx)`, "65534 /srv/new hush .: file /.abx: abx-server agent-sandbox-server sudo")
	expectOutput(t, sb, `grep -e serviceaccount -e launch /proc/mounts; echo $(grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status)`,
		"CapBnd: 00000000000004fb NoNewPrivs: 1 Seccomp: 2")

	expectError(t, sb.SetLifetime(t.Context(), 2*time.Hour), client.ErrInvalidArgument, "max_lifetime")
	check(t, sb.SetLifetime(t.Context(), 30*time.Minute))
	check(t, sb.Kill(t.Context()))
	n.awaitEmpty()
}

func TestExpiredPodIsSwept(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.create(kubernetes.Options{}, client.Spec{Lifetime: time.Second})
	n.kubectl("wait", "pods", "--all", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=1m")
	for info, err := range n.provider(kubernetes.Options{}).List(t.Context()) {
		t.Errorf("listed %v: %v", info, err)
	}
	n.awaitEmpty()
}

func TestConnections(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	sb := n.create(kubernetes.Options{}, client.Spec{})
	check(t, sb.Command(t.Context(), "nc", "-ll", "-p", "7000", "-e", "wc", "-c").Detach())
	check(t, sb.WaitForPort(t.Context(), 7000))
	for _, reach := range []kubernetes.Reach{kubernetes.ReachPortForward, kubernetes.ReachExec, kubernetes.ReachAddress} {
		t.Run(string(reach), func(t *testing.T) {
			// Only a machine with a route to the cluster's Pods can do it.
			if reach == kubernetes.ReachAddress && os.Getenv("ABX_TEST_KUBERNETES_ROUTED") == "" {
				testbed.Missing(t, "set ABX_TEST_KUBERNETES_ROUTED=1 if this machine reaches Pods by their addresses")
			}
			sb := must(must(client.New(client.Options{Provider: n.provider(kubernetes.Options{Reach: reach})})).Connect(t.Context(), sb.ID()))
			defer sb.Close()
			expectOutput(t, sb, "echo ok", "ok")
			conn := must(sb.Dial(t.Context(), 7000))
			defer conn.Close()
			check(t, conn.SetReadDeadline(time.Now().Add(time.Millisecond)))
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("a read past its deadline: %v", err)
			}
			check(t, conn.SetDeadline(time.Time{}))
			must(conn.Write(make([]byte, 100_000)))
			check(t, conn.(interface{ CloseWrite() error }).CloseWrite())
			if reply, err := io.ReadAll(conn); string(reply) != "100000\n" {
				t.Errorf("after a half-close the reply is %q: %v", reply, err)
			}
		})
	}
	testbed.Eventually(t, "no relay is left", func() bool {
		return !strings.Contains(string(must(sb.Command(t.Context(), "ps").Output())), control.RelayArg)
	})
}

func TestFailedCreateSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	// Nothing listens there, on the node's own loopback.
	const absent = "localhost:1/absent:1"
	t.Run("causes", func(t *testing.T) {
		for words, c := range map[string]struct {
			options kubernetes.Options
			spec    client.Spec
			kind    error
		}{
			"Insufficient memory":  {spec: client.Spec{Resources: client.Resources{MemoryMiB: 1 << 28}}, kind: client.ErrQuotaExceeded},
			"selector":             {options: kubernetes.Options{NodeSelector: map[string]string{"no": "such"}, ScheduleTimeout: time.Second}, kind: client.ErrQuotaExceeded},
			"the image " + absent:  {spec: client.Spec{Image: absent}, kind: client.ErrTemplateNotFound},
			"init image " + absent: {options: kubernetes.Options{InitImage: absent}, kind: client.ErrConfig},
			`no user "nosuchuser"`: {spec: client.Spec{User: "nosuchuser"}, kind: client.ErrSandboxCreation},
			`RuntimeClass "none"`:  {options: kubernetes.Options{RuntimeClass: "none"}, kind: client.ErrSandboxCreation},
			"limit processes":      {spec: client.Spec{Resources: client.Resources{Processes: 100}}, kind: client.ErrFeatureNotSupported},
			"above the maximum":    {spec: client.Spec{Lifetime: 25 * time.Hour}, kind: client.ErrInvalidArgument},
			"1 MiB":                {spec: client.Spec{Env: map[string]string{"A": strings.Repeat("a", 1<<20)}}, kind: client.ErrInvalidArgument},
		} {
			t.Run(words, func(t *testing.T) {
				t.Parallel()
				_, err := n.try(c.options, c.spec)
				expectError(t, err, c.kind, words)
			})
		}
	})
	n.awaitEmpty()
}

func TestQuotaAndPermissions(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.kubectl("create", "quota", "one", "--hard=pods=1")
	n.kubectl("wait", "quota/one", "--for=jsonpath={.status.used.pods}=0")
	first := n.create(kubernetes.Options{}, client.Spec{RetryKey: "key"})
	_, err := n.try(kubernetes.Options{}, client.Spec{})
	expectError(t, err, client.ErrQuotaExceeded, "exceeded quota")
	if again := n.create(kubernetes.Options{}, client.Spec{RetryKey: "key"}); again.ID() != first.ID() {
		t.Errorf("a retry at the quota gave %s, not %s", again, first)
	}

	stranger := n
	stranger.token = n.kubectl("create", "token", "default")
	_, err = stranger.try(kubernetes.Options{}, client.Spec{})
	expectError(t, err, client.ErrAuthentication, "rbac.yaml")
}

func TestRetryFinishesWhatADeadCreatorBegan(t *testing.T) {
	t.Parallel()
	n, spec := newNamespace(t), client.Spec{RetryKey: "key"}
	sb := n.create(kubernetes.Options{}, spec)
	// The Pod as it was before its Secret was made.
	pod := n.pods()[0]
	check(t, sb.Kill(t.Context()))
	n.awaitEmpty()
	pod.ResourceVersion = ""
	delete(pod.Annotations, "dev.abx.deadline")
	create := exec.Command("kubectl", "create", "--validate=false", "-f", "-")
	create.Stdin = bytes.NewReader(must(json.Marshal(pod)))
	check(t, create.Run())
	expectOutput(t, n.create(kubernetes.Options{}, spec), "echo ok", "ok")
}

// nonRootImageEnv names an image like the tests' usual one, but with USER 4321:8765.
const nonRootImageEnv = "ABX_TEST_KUBERNETES_NONROOT_IMAGE"

func TestSudoNeedsAServerThatIsRoot(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	image := testbed.Image(t, nonRootImageEnv)
	plain := n.create(kubernetes.Options{}, client.Spec{Image: image})
	expectOutput(t, plain, "id -u; sudo id 2>&1 | grep -c -e --accounts", "4321\n1")
	accounts := n.create(kubernetes.Options{}, client.Spec{Image: image, Accounts: true})
	// The group is whichever the cluster gives the image's user. Some runtimes drop that of USER.
	group := string(must(plain.Shell(t.Context(), "id -g")).Stdout)
	expectOutput(t, accounts, "id -u; id -g; sudo id -u; touch /.abx/planted || echo refused", "4321\n"+group+"0\nrefused")
}
