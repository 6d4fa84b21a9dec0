//go:build linux

package providertest_test

import (
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/local"
	"github.com/agent-sandbox-go/abx/client/providertest"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestLocal(t *testing.T) {
	p, err := local.New(local.Options{})
	if err != nil {
		t.Fatal(err)
	}
	// A sandbox takes 127.0.0.1 for its own.
	providertest.Run(t, p, providertest.Options{Host: "127.0.0.2"})
}
