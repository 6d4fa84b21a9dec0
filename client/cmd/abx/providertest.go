package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/internal/envd"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/manifest"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/providertest"
)

// suiteVariable holds a suiteOrder, and makes this program a test binary. Package testing takes over
// a whole process, and the suite starts that process again for some of its checks.
const suiteVariable = "ABX_PROVIDER_SUITE"

type suiteOrder struct {
	Provider string
	Options  providertest.Options
}

// checksNeeding are the checks that a plugin is spared if it does not declare the feature.
var checksNeeding = map[manifest.Feature]string{
	manifest.Timeout:  "Lifecycle/(LifetimeMovesBothWays|UnknownID|CreateListKill|DeadlineWithTheCreatorGone)",
	manifest.Terminal: "Work/Terminal",
	manifest.Ports:    "Work/Ports",
	manifest.Files:    "Work/(Files|Ports)",
}

func (a *app) providerTestCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "test NAME", Short: "Run the suite that every provider must pass", Args: cobra.ExactArgs(1), ValidArgs: provider.Names(),
		Long: `Run the suite that every provider must pass. It creates some twenty real sandboxes, which a cloud
may charge for. A plugin is spared the checks of the features that it does not declare.`,
		Example: "  abx provider test my-cloud\n  abx provider test my-cloud --run Work/Files",
	}
	var order suiteOrder
	command.Flags().StringVarP(&order.Options.Template, "template", "t", "", "the template that its sandboxes start from")
	command.Flags().StringVar(&order.Options.Image, "image", "", "or the image")
	only := command.Flags().String("run", "", "run only the checks that match this `pattern`")
	return a.configured(command, func(command *cobra.Command, args []string) (err error) {
		order.Provider = args[0]
		if order.Options.StockEnvd, err = a.lacksOurServer(command.Context(), order); err != nil {
			return err
		}
		var spared []string
		if installed, err := a.plugins().Find(order.Provider); err == nil {
			for feature, checks := range checksNeeding {
				if !installed.Manifest.Has(feature) {
					spared = append(spared, "Provider/"+checks)
				}
			}
		}
		self, selfErr := os.Executable()
		encoded, encodeErr := json.Marshal(order)
		if err := errors.Join(selfErr, encodeErr); err != nil {
			return err
		}
		suite := exec.CommandContext(command.Context(), self, "-test.v", "-test.run=Provider/"+*only, "-test.skip="+strings.Join(spared, "|"), "-test.timeout=30m")
		suite.Env, suite.Stdout, suite.Stderr = append(os.Environ(), suiteVariable+"="+string(encoded)), a.stdout, a.stderr
		if _, hasFailed := errors.AsType[*exec.ExitError](suite.Run()); hasFailed || suite.ProcessState == nil {
			return exitStatus(exitFailure)
		}
		return nil
	})
}

// lacksOurServer asks a sandbox whether abx-server runs in it, since only that keeps all the promises.
func (a *app) lacksOurServer(ctx context.Context, order suiteOrder) (bool, error) {
	p, err := provider.Open(order.Provider, a.config.Get)
	if err != nil {
		return false, err
	}
	handle, err := p.Create(ctx, client.Spec{Template: order.Options.Template, Image: order.Options.Image, Lifetime: time.Minute})
	if err != nil {
		return false, err
	}
	defer func() { _ = p.Kill(context.WithoutCancel(ctx), handle.Info.ID) }() // or its deadline ends it
	if handle.Hosted == nil {
		return false, nil
	}
	link := transport.NewLink(ctx, handle.Hosted.Port(provider.EnvdPort), handle.Token, a.config.Get, func(context.Context) error { return nil })
	isOurs, err := envd.New(link, handle.Hosted).Ours(ctx)
	return !isOurs, err
}

// runProviderTestsIfAsked returns only if this process was not started for the suite.
func runProviderTestsIfAsked() {
	var order suiteOrder
	if json.Unmarshal([]byte(os.Getenv(suiteVariable)), &order) != nil {
		return
	}
	testing.Main(regexp.MatchString, []testing.InternalTest{{Name: "Provider", F: func(t *testing.T) {
		configuration, err := config.Load(config.Sources{})
		if err != nil {
			t.Fatal(err)
		}
		p, err := provider.Open(order.Provider, configuration.Get)
		if err != nil {
			t.Fatal(err)
		}
		providertest.Run(t, p, order.Options)
	}}}, nil, nil)
}
