package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/localbuild"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/contract"
)

// builderFlags choose what runs a Dockerfile.
type builderFlags struct {
	builder string
	// network is what RUN may reach. Only the local builder can enforce it.
	network client.Network
}

func (f *builderFlags) addTo(command *cobra.Command) {
	command.Flags().StringVar(&f.builder, "builder", "", "build with `local` sandboxes or with docker (default docker if an engine answers)")
	addNetworkFlags(command, &f.network)
	command.PreRunE = func(command *cobra.Command, _ []string) error { return refuseEmptyRules(command, f.network) }
}

// refuseEmptyRules catches a script's unset variable, which would leave a build's network open.
func refuseEmptyRules(command *cobra.Command, network client.Network) error {
	for name, list := range map[string][]string{"allow": network.Allow, "deny": network.Deny} {
		if command.Flags().Changed(name) && len(list) == 0 {
			return contract.ErrInvalidArgument.Errorf("--%s is empty", name).Suggest("Name a host, or use --no-network.")
		}
	}
	return nil
}

// localBuilder returns nil if docker is to build.
func (a *app) localBuilder(ctx context.Context, f builderFlags) (*localbuild.Builder, error) {
	hasRules := f.network.Off || len(f.network.Allow)+len(f.network.Deny)+len(f.network.HostPorts) > 0
	switch strings.ToLower(strings.TrimSpace(f.builder)) {
	case "local":
	case "docker":
		if hasRules {
			return nil, contract.ErrFeatureNotSupported.Errorf("docker cannot hold a build to --allow, --deny, --host-port or --no-network").
				Suggest("Use --builder local.")
		}
		return nil, nil
	case "":
		if hasRules {
			break
		}
		if localstate.Supported() != nil || a.engine().Answers(ctx) {
			return nil, nil
		}
		a.note("No container engine answers, so local sandboxes build this.")
	default:
		return nil, contract.ErrInvalidArgument.Errorf("there is no builder %q", f.builder).Suggest("Give --builder local or --builder docker.")
	}
	return localbuild.Open(ctx, localbuild.Options{Settings: a.config.Get, Network: f.network, Log: a.engine().Log, Warn: a.warn})
}

func (a *app) templatePruneCommand() *cobra.Command {
	command := &cobra.Command{Use: "prune", Short: "Remove the local builder's cache, and its images that no template uses", Args: cobra.NoArgs}
	yes := command.Flags().BoolP("yes", "y", false, "do not ask")
	return a.configured(command, func(*cobra.Command, []string) error {
		if err := a.confirm(*yes, "Remove the build cache and all unused built images?"); err != nil {
			return err
		}
		removed, err := localbuild.Prune(a.config.Get(contract.ConfigHome), a.templates())
		if err != nil {
			return err
		}
		return a.show(removed, column(removed)...)
	})
}
