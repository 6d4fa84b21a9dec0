//go:build !linux

package serve

import (
	"github.com/agent-sandbox-go/abx/client/provider"
)

// thisMachine knows nothing here, where no sandbox runs on the service's own kernel.
func thisMachine(string) provider.Resources { return provider.Resources{} }
