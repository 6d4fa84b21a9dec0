package kubernetes

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const kubeconfig = `
current-context: first
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]
contexts: [{name: first, context: {cluster: c, namespace: one}}, {name: second, context: {cluster: c, namespace: two}}]
`

func open(t *testing.T, config string, settings map[string]string) (*Provider, error) {
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBECONFIG", path)
	opened, err := provider.Open(Name, func(key string) string { return settings[strings.TrimPrefix(key, Name+".")] })
	p, _ := opened.(*Provider)
	return p, err
}

func TestSettings(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	p, err := open(t, kubeconfig, map[string]string{
		"context": "second", "init_image": "init:1", "pull_secrets": "a, b", "node_selector": "pool=x, zone = y", "runtime_class": "gvisor",
		"cpus": "0.5", "memory_mib": "512", "max_lifetime": "2h", "schedule_timeout": "90",
	})
	if err != nil {
		t.Fatal(err)
	}
	want := Options{
		InitImage: "init:1", Config: p.options.Config, Context: "second", Namespace: "two", Reach: ReachPortForward,
		PullSecrets: []string{"a", "b"}, NodeSelector: map[string]string{"pool": "x", "zone": "y"}, RuntimeClass: "gvisor",
		Resources: provider.Resources{CPUs: 0.5, MemoryMiB: 512}, MaxLifetime: 2 * time.Hour, ScheduleTimeout: 90 * time.Second,
	}
	if !reflect.DeepEqual(p.options, want) {
		t.Errorf("got  %+v\nwant %+v", p.options, want)
	}

	t.Setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
	if p, err = open(t, kubeconfig, map[string]string{"namespace": "own"}); err != nil || p.options.Reach != ReachAddress || p.options.Namespace != "own" {
		t.Fatalf("inside the cluster: %+v, %v", p, err)
	}
	if _, err = p.Create(t.Context(), provider.Spec{}); !errors.Is(err, contract.ErrConfig) || !strings.Contains(err.Error(), "abx provider setup") {
		t.Errorf("without an init image: %v", err)
	}
}

func TestBadSettings(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for key, value := range map[string]string{"context": "third", "reach": "pigeon", "node_selector": "pool", "cpus": "two", "max_lifetime": "-1h0m0s", "schedule_timeout": "5x"} {
		if _, err := open(t, kubeconfig, map[string]string{key: value}); !errors.Is(err, contract.ErrConfig) || !strings.Contains(err.Error(), value) {
			t.Errorf("%s = %s: %v", key, value, err)
		}
	}
	if _, err := open(t, "", nil); !errors.Is(err, contract.ErrConfig) || !strings.Contains(err.Error(), "no kubeconfig") {
		t.Errorf("without a cluster: %v", err)
	}
}
