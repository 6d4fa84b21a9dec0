//go:build linux

package main

import (
	"errors"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/template"
)

// TestOnKubernetesServe runs the manifests as their comments say to.
func TestOnKubernetesServe(t *testing.T) {
	image, serveImage := testbed.Image(t, testbed.KubernetesImageEnv), os.Getenv("ABX_TEST_SERVE_IMAGE")
	if serveImage == "" || os.Getenv("ABX_TEST_KUBERNETES_ROUTED") == "" {
		testbed.Missing(t, "set ABX_TEST_SERVE_IMAGE to an image with /abx, and ABX_TEST_KUBERNETES_ROUTED=1 if this machine reaches Pods and Services")
	}
	testbed.Need(t, "kubectl")
	namespace := "abx-test-" + ids.New("")
	kubectl := func(args ...string) string {
		t.Helper()
		cmd := exec.Command("kubectl", append([]string{"--namespace", namespace}, args...)...)
		cmd.Stderr = t.Output()
		output, err := cmd.Output()
		if err != nil {
			t.Fatalf("kubectl %q: %v\n%s", args, err, output)
		}
		return string(output)
	}
	kubectl("create", "namespace", namespace)
	t.Cleanup(func() { kubectl("delete", "namespace", namespace, "--wait=false") })
	kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=baseline")
	kubectl("apply", "-f", "../../provider/kubernetes/manifests")
	kubectl("create", "secret", "generic", "abx-serve", "--from-literal", serveKeysVariable+"=ann,bob",
		"--from-literal", "ABX_KUBERNETES_INIT_IMAGE="+os.Getenv("ABX_KUBERNETES_INIT_IMAGE"))
	dir := t.TempDir()
	deployed := orFail(template.Parse("busy", []byte("name: busy\nenv: {FROM: template}")))
	orFail(0, catalog.Store(dir).Record(catalog.Entry{Template: deployed, Image: image, Pushed: true}))
	kubectl("create", "configmap", "abx-templates", "--from-file", dir+"/_built")
	putFile(t, dir+"/serve.yaml", strings.Replace(fileText("manifests/serve.yaml"), "abx:replace-me", serveImage, 1))
	kubectl("apply", "--validate=strict", "-f", dir+"/serve.yaml")
	kubectl("rollout", "status", "deployment/abx-serve", "--timeout=2m")

	const copies = "app.kubernetes.io/name=abx-serve"
	addresses := strings.Fields(kubectl("get", "pods", "-l", copies, "-o", "jsonpath={.items[*].status.podIP}"))
	if len(addresses) != 2 {
		t.Fatalf("the copies are at %q", addresses)
	}
	at := func(address, key string) *client.Client { return clientOf("http://"+address+":3000", key) }
	ctx, first, second := t.Context(), at(addresses[0], "ann"), at(addresses[1], "ann")
	created := createThrough(t, first, client.Spec{Template: "busy"})
	orFail(0, created.Files().Write(ctx, "/tmp/note", strings.NewReader("by the first")))
	if _, err := at(addresses[1], "bob").Connect(ctx, created.ID()); !errors.Is(err, client.ErrSandboxNotFound) {
		t.Errorf("another key: %v", err)
	}
	found := orFail(second.Connect(ctx, created.ID()))
	if got := string(orFail(found.Shell(ctx, "echo $FROM $(cat /tmp/note)")).Stdout); got != "template by the first\n" {
		t.Errorf("the second copy gave %q", got)
	}

	metrics := orFail(http.NewRequest(http.MethodGet, "http://"+addresses[1]+":3000/sandboxes/"+strings.TrimPrefix(found.ID(), "e2b:")+"/metrics", nil))
	metrics.Header.Set("X-API-Key", "ann")
	reply := orFail(http.DefaultClient.Do(metrics))
	if reply.Body.Close(); reply.StatusCode != http.StatusOK {
		t.Errorf("metrics: %s", reply.Status)
	}

	service := at(kubectl("get", "service/abx-serve", "-o", "jsonpath={.spec.clusterIP}"), "ann")
	orFail(0, orFail(service.Connect(ctx, created.ID())).Command(ctx, "true").Run())

	orFail(0, found.Kill(ctx))
	if err := created.Command(ctx, "true").Run(); !errors.Is(err, client.ErrSandboxNotFound) {
		t.Errorf("the first copy, after a kill through the second: %v", err)
	}
	testbed.Eventually(t, "the sandbox's Pod is gone", func() bool { return kubectl("get", "pods", "-l", "dev.abx.id", "-o", "name") == "" })
}
