package kubernetes

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

func TestOnlyTheSandboxsContainerAsksForGPUs(t *testing.T) {
	p, err := open(t, kubeconfig, map[string]string{"init_image": "init"})
	if err != nil {
		t.Fatal(err)
	}
	for gpu, name := range map[string]corev1.ResourceName{" 2": "nvidia.com/gpu", "amd.com/gpu=2": "amd.com/gpu"} {
		pod := p.pod("id", provider.Spec{GPU: gpu}, nil).Spec
		if limit := pod.Containers[0].Resources.Limits[name]; limit.Value() != 2 || len(pod.InitContainers[0].Resources.Limits) > 0 {
			t.Errorf("%q gave %+v", gpu, pod)
		}
	}
	for _, gpu := range []string{"all", "0", "cpu=2", "A10"} {
		if _, err := p.complete(provider.Spec{GPU: gpu}); !errors.Is(err, contract.ErrInvalidArgument) {
			t.Errorf("%q gave %v", gpu, err)
		}
	}
}
