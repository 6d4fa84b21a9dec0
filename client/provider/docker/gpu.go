package docker

import (
	"strings"

	"github.com/moby/moby/api/types/container"

	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
)

// gpuRequests asks for GPUs as `docker run --gpus` does.
func gpuRequests(gpu string) (_ []container.DeviceRequest, err error) {
	if gpu == "" {
		return nil, nil
	}
	request := container.DeviceRequest{Count: -1, Capabilities: [][]string{{"gpu"}}}
	if !strings.EqualFold(strings.TrimSpace(gpu), "all") {
		request.Count, err = containers.GPUCount(gpu, `a number, or "all"`)
	}
	return []container.DeviceRequest{request}, err
}
