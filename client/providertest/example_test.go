package providertest_test

import (
	"testing"

	"github.com/agent-sandbox-go/abx/client/provider/local"
	"github.com/agent-sandbox-go/abx/client/providertest"
)

func ExampleRun() {
	// The body of a test in the provider's package.
	_ = func(t *testing.T) {
		p, err := local.New(local.Options{})
		if err != nil {
			t.Fatal(err)
		}
		providertest.Run(t, p, providertest.Options{})
	}
}
