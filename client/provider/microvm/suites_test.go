//go:build linux && amd64

package microvm_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/microvm"
	"github.com/agent-sandbox-go/abx/client/providertest"
	"github.com/agent-sandbox-go/abx/contract/conformance"
)

func TestProvider(t *testing.T) {
	needMachines(t)
	p, err := microvm.New(microvm.Options{})
	check(t, err)
	// A sandbox takes 127.0.0.1 for its own.
	providertest.Run(t, p, providertest.Options{Host: "127.0.0.2", ShortLifetime: 10 * time.Second})
}

// The conformance suite and E2B's SDK are both driven through the abx program.
func TestThroughTheCLI(t *testing.T) {
	t.Parallel()
	needMachines(t)
	abx := filepath.Join(t.TempDir(), "abx")
	check(t, testbed.Build("github.com/agent-sandbox-go/abx/client/cmd/abx", abx))

	t.Run("conformance", func(t *testing.T) {
		t.Parallel()
		id := create(t, client.Spec{}).ID()
		suite := exec.CommandContext(t.Context(), abx, "conformance", id, "--json", "--require", "core,file_ops,process,terminal,system")
		suite.Stderr = t.Output()
		output, err := suite.Output()
		var report conformance.Report
		check(t, json.Unmarshal(output, &report))
		for _, result := range report.Results {
			if result.Status == conformance.Failed {
				t.Errorf("%s: %s", result.Name, result.Message)
			}
		}
		if err != nil || report.Passed < 100 {
			t.Errorf("%v: %s\n%.500s", err, report.Summary(), output)
		}
	})

	t.Run("E2B's SDK", func(t *testing.T) {
		t.Parallel()
		const scripts = "../../../scripts/js/"
		if isGone(scripts + "node_modules") {
			testbed.Missing(t, "this test needs `make js`")
		}
		serve := exec.Command(abx, "serve", "--provider", "microvm", "--listen", "127.0.0.1:{port}")
		serve.Env = append(os.Environ(), "ABX_SERVE_API_KEYS=bob")
		service, err := testbed.StartDaemon(serve)
		check(t, err)
		defer service.Stop()
		sdk := exec.CommandContext(t.Context(), testbed.Need(t, "node"), scripts+"e2b-sdk.mjs")
		sdk.Env = append(os.Environ(), "E2B_API_KEY=bob", "E2B_API_URL="+service.URL(), "E2B_SANDBOX_URL="+service.URL())
		if output, err := sdk.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
	})
}
