//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store/storetest"
	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/template"
)

const chartDir = "../../../deploy/chart"

// installation is the chart on the test cluster, with a PostgreSQL and a registry on this machine.
type installation struct {
	*testing.T
	namespace, sandboxes, host, key string
}

func (r installation) run(program string, args ...string) string {
	r.Helper()
	cmd := exec.Command(testbed.Need(r, program), args...)
	cmd.Stderr = r.Output()
	output, err := cmd.Output()
	if err != nil {
		r.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (r installation) kubectl(args ...string) string {
	r.Helper()
	return r.run("kubectl", append([]string{"--namespace", r.namespace}, args...)...)
}

func (r installation) listen() net.Listener {
	listener := orFail(net.Listen("tcp", r.host+":0"))
	r.Cleanup(func() { listener.Close() })
	return listener
}

// startDatabase returns a URL by which Pods reach a new PostgreSQL.
func (r installation) startDatabase() string {
	location, listener := orFail(url.Parse(storetest.StartPostgres(r).NewDatabase(r))), r.listen()
	socket := location.Query().Get("host") + "/.s.PGSQL.5432"
	carry := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	go func() {
		for outer, err := listener.Accept(); err == nil; outer, err = listener.Accept() {
			if inner, err := net.Dial("unix", socket); err == nil {
				go carry(inner, outer)
				go carry(outer, inner)
			}
		}
	}()
	return "postgres://abx@" + listener.Addr().String() + location.Path
}

// startRegistry returns a repository of a new registry.
func (r installation) startRegistry() string {
	listener, dir := r.listen(), r.TempDir()
	address := listener.Addr().String()
	listener.Close()
	putFile(r.T, dir+"/config.yml", fmt.Sprintf("{version: 0.1, http: {addr: %q}, storage: {filesystem: {rootdirectory: %q}, delete: {enabled: true}}}", address, dir))
	registry := exec.CommandContext(r.Context(), testbed.Need(r, "docker-registry"), "serve", dir+"/config.yml")
	orFail(0, registry.Start())
	r.Cleanup(func() { _ = registry.Wait() })
	return address + "/snapshots"
}

// install starts one copy, and makes a key of the team red.
func install(t *testing.T) installation {
	image, serveImage := testbed.Image(t, testbed.KubernetesImageEnv), os.Getenv("ABX_TEST_SERVE_IMAGE")
	if serveImage == "" || os.Getenv("ABX_TEST_KUBERNETES_ROUTED") == "" {
		testbed.Missing(t, "set ABX_TEST_SERVE_IMAGE to the image of deploy/build-image, and ABX_TEST_KUBERNETES_ROUTED=1 if this machine is the cluster's node")
	}
	r := installation{T: t, namespace: "abx-test-" + ids.New(""), sandboxes: "abx-test-" + ids.New("")}
	r.host = r.kubectl("get", "nodes", "-o", "jsonpath={.items[0].status.addresses[0].address}")
	for namespace, level := range map[string]string{r.namespace: "restricted", r.sandboxes: "privileged"} {
		r.kubectl("create", "namespace", namespace)
		t.Cleanup(func() { r.run("kubectl", "delete", "namespace", namespace, "--wait=false") })
		r.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce="+level)
	}
	r.kubectl("create", "secret", "generic", "settings", "--from-literal", databaseVariable+"="+r.startDatabase())
	dir := t.TempDir()
	orFail(0, catalog.Store(dir).Record(catalog.Entry{Template: orFail(template.Parse("busy", []byte("name: busy"))), Image: image, Pushed: true}))
	r.kubectl("create", "configmap", "templates", "--from-file", dir+"/_built")
	putFile(t, dir+"/values.yaml", fmt.Sprintf(`{
		image: %q, secret: settings, templates: templates, replicas: 1, flags: [--allow-private-webhooks, --default-template=busy],
		domain: sandboxes.test, ingress: {enabled: true, tlsSecret: wildcard},
		sandboxes: {namespace: %q, cpus: 0, memoryMiB: 128, gateway: true}, snapshots: {repository: %q}}`, serveImage, r.sandboxes, r.startRegistry()))
	r.run("helm", "install", "abx", chartDir, "--namespace", r.namespace, "--values", dir+"/values.yaml")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(r.kubectl("logs", "--tail=30", "--prefix", "-l", "app.kubernetes.io/instance=abx"), "\n", r.kubectl("get", "pods", "--all-namespaces"))
		}
	})
	r.kubectl("rollout", "status", "deployment/abx-serve", "--timeout=2m")
	r.key = r.admin("keys", "create", "--team", "red")
	return r
}

func (r installation) admin(args ...string) string {
	return r.kubectl(append([]string{"exec", "deploy/abx-serve", "--", "/abx", "serve"}, args...)...)
}

// copies returns a field of each copy's Pod, the oldest first.
func (r installation) copies(field string) []string {
	return strings.Fields(r.kubectl("get", "pods", "--sort-by=.metadata.creationTimestamp", "-o", "jsonpath={.items[*]."+field+"}"))
}

// send returns the status 0 if there is no whole reply.
func (r installation) send(address, method, path, body string) (int, string) {
	request := orFail(http.NewRequest(method, "http://"+address+":3000"+path, strings.NewReader(body)))
	request.Header.Set(e2bapi.KeyHeader, r.key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, ""
	}
	return response.StatusCode, string(reply)
}

// await is patient, since a build that is taken over starts several Pods.
func (r installation) await(what string, condition func() bool) {
	r.Helper()
	for began := time.Now(); !condition(); time.Sleep(200 * time.Millisecond) {
		if time.Since(began) > 3*time.Minute {
			r.Fatalf("waited in vain until %s", what)
		}
	}
}

// TestOnKubernetesChart has two copies on one PostgreSQL. They fill a quota together, and then the
// first is killed with a build, a webhook's delivery and creates in its hands.
func TestOnKubernetesChart(t *testing.T) {
	r := install(t)
	doomed := r.copies("status.podIP")[0]

	var announced sync.Map
	var killed atomic.Bool
	var stalled atomic.Int32
	receiver := r.listen()
	go func() {
		_ = http.Serve(receiver, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			var event struct {
				Type      string
				SandboxID string `json:"sandbox_id"`
			}
			body, _ := io.ReadAll(request.Body)
			if !killed.Load() {
				stalled.Add(1)
				defer stalled.Add(-1)
				<-request.Context().Done()
			} else if json.Unmarshal(body, &event) == nil {
				announced.Store(event.Type+event.SandboxID, true)
			}
		}))
	}()
	r.send(doomed, "POST", "/events/webhooks", `{"url": "http://`+receiver.Addr().String()+`"}`)

	// The second step ends only when the test writes a file into its sandbox.
	_, reply := r.send(doomed, "POST", "/v3/templates", `{"name": "app"}`)
	made := decode[struct{ TemplateID, BuildID string }](t, reply)
	build := "/templates/" + made.TemplateID + "/builds/" + made.BuildID
	r.send(doomed, "POST", "/v2"+build, `{"fromTemplate": "base", "steps": [{"type": "RUN", "args": ["echo first >> steps"]},
		{"type": "RUN", "args": ["echo at-$((1+1)); until [ -e /tmp/open ]; do sleep 0.2; done; echo second >> steps"]}]}`)
	buildLog := func(address string) string {
		_, status := r.send(address, "GET", build+"/status", "")
		if strings.Contains(status, `"status":"error"`) {
			t.Fatal(status)
		}
		return status
	}
	r.await("the build runs", func() bool { return strings.Contains(buildLog(doomed), "at-2") })
	r.run("helm", "upgrade", "abx", chartDir, "--namespace", r.namespace, "--reuse-values", "--set", "replicas=2")
	r.kubectl("rollout", "status", "deployment/abx-serve", "--timeout=2m")
	survivor, container := r.copies("status.podIP")[1], r.copies("status.containerStatuses[0].containerID")[0]
	pods := func() []string {
		return strings.Fields(r.kubectl("get", "pods", "--namespace", r.sandboxes, "-o", "name"))
	}

	// burst sends creates to both copies at once, and counts the answers by status.
	var created []string
	burst := func(each int, meanwhile func()) map[int]int {
		var callers sync.WaitGroup
		var mu sync.Mutex
		statuses := map[int]int{}
		for i := range 2 * each {
			callers.Go(func() {
				status, reply := r.send([]string{doomed, survivor}[i%2], "POST", "/v2/sandboxes", `{"templateID": "base", "timeout": 900}`)
				mu.Lock()
				defer mu.Unlock()
				if statuses[status]++; status == http.StatusCreated {
					created = append(created, decode[e2bapi.Sandbox](t, reply).SandboxID)
				}
			})
		}
		meanwhile()
		callers.Wait()
		return statuses
	}
	r.admin("teams", "set", "red", "--max-sandboxes", "4") // the build has one
	if statuses := burst(8, func() {}); statuses[http.StatusCreated] != 3 || statuses[http.StatusTooManyRequests] != 13 {
		t.Fatalf("with room for 3, the answers are %v", statuses)
	}
	r.await("the cluster has those and the build's Pod", func() bool { return len(pods()) == 4 })

	const quota = 8
	r.admin("teams", "set", "red", "--max-sandboxes", fmt.Sprint(quota))
	r.await("a delivery is in progress", func() bool { return stalled.Load() > 0 })
	statuses := burst(2, func() {
		r.await("the creates are under way", func() bool { return len(pods()) == quota })
		r.run("ctr", "tasks", "kill", "--signal", "KILL", strings.TrimPrefix(container, "containerd://"))
		killed.Store(true)
	})
	if t.Log("the answers around the kill:", statuses); statuses[http.StatusCreated] < 2 {
		t.Errorf("the survivor's creates have failed")
	}

	r.await("the build is finished", func() bool {
		log := buildLog(survivor)
		if strings.Count(log, "at-2") > 1 {
			for _, pod := range pods() {
				if strings.Contains(r.kubectl("get", pod, "--namespace", r.sandboxes, "--ignore-not-found", "-o", "jsonpath={.metadata.annotations}"), made.BuildID) {
					_ = exec.Command("kubectl", "exec", pod, "--namespace", r.sandboxes, "--", "touch", "/tmp/open").Run() // it may be ending
				}
			}
		}
		return strings.Contains(log, `"status":"ready"`)
	})
	service := r.kubectl("get", "service/abx-serve", "-o", "jsonpath={.spec.clusterIP}")
	through := clientOf("http://"+service+":3000", r.key)
	var app *client.Sandbox
	r.await("the build's place is free", func() bool {
		app, _ = through.Create(t.Context(), client.Spec{Template: "app"})
		return app != nil
	})
	if got := string(orFail(app.Shell(t.Context(), "cat steps")).Stdout); got != "first\nsecond\n" {
		t.Errorf("the template has %q", got)
	}

	// What the dead copy had begun must not keep places in the quota.
	var live []e2bapi.Sandbox
	r.await("the quota is filled", func() bool {
		status, _ := r.send(survivor, "POST", "/v2/sandboxes", `{"templateID": "base", "timeout": 900}`)
		_, reply := r.send(survivor, "GET", "/v2/sandboxes", "")
		live = decode[[]e2bapi.Sandbox](t, reply)
		return status == http.StatusTooManyRequests && len(live) >= quota
	})
	if len(live) != quota {
		t.Errorf("the team has %d sandboxes", len(live))
	}
	for _, sandbox := range live {
		created = append(created, sandbox.SandboxID)
	}
	for _, id := range created {
		sb, err := through.Connect(t.Context(), "e2b:"+id)
		if err == nil {
			err = sb.Command(t.Context(), "true").Run()
		}
		if err != nil {
			t.Errorf("%s is lost: %v", id, err)
		}
		r.await("the webhook hears of "+id, func() bool {
			_, heard := announced.Load("sandbox.lifecycle.created" + id)
			return heard
		})
	}

	// The chart's Role is enough to change a sandbox's rules, and to measure it.
	orFail(0, app.SetNetwork(t.Context(), client.Network{Off: true}))
	if status, reply := r.send(service, "GET", "/sandboxes/"+created[0]+"/metrics", ""); status != http.StatusOK || !strings.Contains(reply, "memUsed") {
		t.Errorf("metrics: %d %s", status, reply)
	}
}
