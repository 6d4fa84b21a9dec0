package kubernetes

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
)

const usualGPU = "nvidia.com/gpu"

// gpuLimits reads COUNT or RESOURCE=COUNT, where RESOURCE is what a device plugin of the cluster offers.
func gpuLimits(gpu string) (corev1.ResourceList, error) {
	if gpu == "" {
		return nil, nil
	}
	name, number, named := strings.Cut(gpu, "=")
	// Without a domain the name would be one of the cluster's own, such as cpu.
	if !named || !strings.Contains(name, "/") {
		name, number = usualGPU, gpu
	}
	count, err := containers.GPUCount(number, "a number, or a resource and a number as in amd.com/gpu=1")
	return corev1.ResourceList{corev1.ResourceName(strings.TrimSpace(name)): *resource.NewQuantity(int64(count), resource.DecimalSI)}, err
}
