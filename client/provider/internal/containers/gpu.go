package containers

import (
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

const maxGPUs = 1024

// GPUCount reads how many GPUs a spec asks for. forms lists, for the error, what the provider takes.
func GPUCount(text, forms string) (int, error) {
	count, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || count < 1 || count > maxGPUs {
		return 0, contract.ErrInvalidArgument.Errorf("%q is no number of GPUs from 1 to %d", text, maxGPUs).Suggest("Write " + forms + ".")
	}
	return count, nil
}
