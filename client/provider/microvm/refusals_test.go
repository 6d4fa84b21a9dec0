//go:build linux && amd64

package microvm_test

import (
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/internal/vmhost"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/microvm"
)

func TestRefusalsNameTheirRemedies(t *testing.T) {
	t.Parallel()
	needMachines(t)
	create := func(options microvm.Options, spec provider.Spec) error {
		p, err := microvm.New(options)
		if err == nil {
			_, err = p.Create(t.Context(), spec)
		}
		return err
	}
	testbed.ExpectError(t, create(microvm.Options{Accelerator: "emulated"}, provider.Spec{}), client.ErrConfig, "kvm or to emulate")
	testbed.ExpectError(t, create(microvm.Options{Accelerator: " Emulate\r", Home: t.TempDir()}, provider.Spec{}), client.ErrConfig, "abx provider setup")
	testbed.ExpectError(t, create(microvm.Options{}, provider.Spec{Resources: provider.Resources{CPUs: 65}}), client.ErrInvalidArgument, "at most 64 CPUs")
	if vmhost.CheckKVM() != nil {
		testbed.ExpectError(t, create(microvm.Options{Accelerator: "kvm"}, provider.Spec{}), client.ErrFeatureNotSupported, "no usable KVM", "ABX_MICROVM_ACCELERATOR=emulate")
	}
}
