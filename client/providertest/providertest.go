// Package providertest is the suite that every provider passes. Call [Run] from a test
// of your own provider:
//
//	func TestProvider(t *testing.T) {
//		p, err := mycloud.New(mycloud.Options{})
//		if err != nil {
//			t.Fatal(err)
//		}
//		providertest.Run(t, p, providertest.Options{})
//	}
//
// It checks the lifecycle, retried creates, the deadline with the creator gone, commands,
// files, ports, the five promises, each optional feature that the provider claims, and the
// refusal of each that it does not. It makes about twenty short-lived sandboxes, and
// touches no others.
//
// The sandboxes need sh and the tools of BusyBox or coreutils. The checks of ports need
// httpd or python3, and those of the network curl or wget: without them they are skipped,
// or fail if CI is "true".
package providertest

import (
	"cmp"
	"crypto/rand"
	"os"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
)

// Options tell the suite what it cannot ask the provider. The zero value works.
type Options struct {
	// Template or Image is what the suite's sandboxes start from. With neither it is the
	// provider's base. [provider.FeatureImage] is checked only with an Image.
	Template, Image string
	// Host is an IP address of this machine that a sandbox can reach, by default or once
	// it is allowed to. The suite serves HTTP there. Without it, what a sandbox may reach
	// is not checked.
	Host string
	// ShortLifetime is the shortest lifetime to ask for. Zero means two seconds.
	ShortLifetime time.Duration
	// StockEnvd says that the sandboxes run E2B's envd and not abx-server. The promises
	// that only abx-server keeps are then left out.
	StockEnvd bool
	// ChildEnv holds NAME=value entries for the suite's child processes. See [Run].
	ChildEnv []string
}

// Run checks p, in parallel subtests of t, and returns when they have ended.
//
// Some checks need a second process, for which Run starts the test binary again with only
// t selected. There the test must reach Run with a provider of the same sandboxes, and
// Run does not return. A test that starts a service for p can pass on its address in
// Options.ChildEnv, and then start none.
func Run(t *testing.T, p provider.Provider, options Options) {
	t.Helper()
	options.ShortLifetime = cmp.Or(options.ShortLifetime, 2*time.Second)
	c, err := client.New(client.Options{Provider: p})
	check(t, err)
	s := &suite{Options: options, provider: p, client: c, test: t.Name(), run: rand.Text()}
	if errand := os.Getenv(errandEnv); errand != "" {
		s.runErrand(t, errand)
	}
	s.shared = s.create(t, client.Spec{Env: map[string]string{"FROM_SPEC": awkward}})
	for _, group := range []struct {
		name   string
		checks []namedCheck
	}{
		{"Lifecycle", s.lifecycleChecks()},
		{"Work", s.workChecks()},
		{"Promises", s.promiseChecks()},
		{"Features", s.featureChecks()},
	} {
		t.Run(group.name, func(t *testing.T) {
			for _, c := range group.checks {
				t.Run(c.name, func(t *testing.T) {
					t.Parallel()
					c.run(t)
				})
			}
		})
	}
}

type namedCheck struct {
	name string
	run  func(*testing.T)
}
