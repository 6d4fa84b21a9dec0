//go:build linux && amd64

package microvm_test

import (
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider/microvm"
	"github.com/agent-sandbox-go/abx/client/providertest"
)

func TestProvider(t *testing.T) {
	needMachines(t)
	p, err := microvm.New(microvm.Options{})
	check(t, err)
	// A sandbox takes 127.0.0.1 for its own.
	providertest.Run(t, p, providertest.Options{Host: "127.0.0.2", ShortLifetime: 10 * time.Second})
}
