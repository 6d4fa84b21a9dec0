package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
)

// plainVariableName matches short words in capitals, such as GITHUB_TOKEN, and not a token's long run of characters.
var plainVariableName = regexp.MustCompile(`^[A-Z][A-Z0-9]{0,14}(_[A-Z0-9]{1,15})*$`)

// confinementFlags are those of create that say what a sandbox may reach.
type confinementFlags struct{ mounts, volumes, secrets []string }

func (f *confinementFlags) addTo(command *cobra.Command, spec *client.Spec) {
	command.Flags().StringArrayVar(&f.mounts, "mount", nil, "show a host directory: `HOST:INSIDE`, read-only unless :rw follows")
	command.Flags().StringArrayVar(&f.volumes, "volume", nil, "mount a volume: `NAME:INSIDE`, writable unless :ro follows")
	command.Flags().StringArrayVar(&f.secrets, "secret", nil, "let the sandbox send your variable to these hosts without seeing it: `NAME=HOST,...`")
	command.Flags().BoolVar(&spec.Accounts, "accounts", false, "give it real, separate accounts, for su and for daemons that drop privileges")
	command.Flags().BoolVar(&spec.Nested, "nested", false, "let it make namespaces of its own, for bubblewrap, Chromium or Podman")
	addNetworkFlags(command, &spec.Network)
}

func addNetworkFlags(command *cobra.Command, network *client.Network) {
	command.Flags().BoolVar(&network.Off, "no-network", false, "reach nothing")
	command.Flags().StringSliceVar(&network.Allow, "allow", nil, "reach only these `hosts`: domains, *.domain, addresses, CIDRs, each with or without :PORT")
	command.Flags().StringSliceVar(&network.Deny, "deny", nil, "do not reach these `hosts`")
	command.Flags().IntSliceVar(&network.HostPorts, "host-port", nil, "show this `port` of the host's loopback as the sandbox's localhost")
	command.MarkFlagsMutuallyExclusive("no-network", "allow")
}

func (f *confinementFlags) apply(spec *client.Spec) error {
	for _, text := range f.mounts {
		rest, writable := strings.CutSuffix(text, ":rw")
		rest = strings.TrimSuffix(rest, ":ro")
		// The last colon divides them, since a path on Windows has one of its own.
		colon := strings.LastIndexByte(rest, ':')
		if colon < 1 || !strings.HasPrefix(rest[colon+1:], "/") {
			return fmt.Errorf("--mount %s: write it as HOST:/INSIDE or HOST:/INSIDE:rw", text)
		}
		spec.Mounts = append(spec.Mounts, client.Mount{Source: rest[:colon], Target: rest[colon+1:], Writable: writable})
	}
	for _, text := range f.volumes {
		mount, err := parseVolumeMount(text)
		if err != nil {
			return err
		}
		spec.Volumes = append(spec.Volumes, mount)
	}
	for _, text := range f.secrets {
		// Someone will put the value there, so an error repeats only what is plainly a variable's name.
		name, hosts, _ := strings.Cut(text, "=")
		if hosts != "" && os.Getenv(name) == "" && plainVariableName.MatchString(name) {
			return fmt.Errorf("--secret: the variable %s is not exported in your environment, or is empty", name)
		}
		if hosts == "" || os.Getenv(name) == "" {
			return errors.New("--secret takes NAME=HOST, where NAME is a variable that is set in your environment")
		}
		spec.Secrets = append(spec.Secrets, client.Secret{Name: name, Value: os.Getenv(name), Hosts: strings.Split(hosts, ",")})
	}
	return nil
}

func (a *app) networkCommand() *cobra.Command {
	var network client.Network
	command := &cobra.Command{Use: "network ID", Short: "Replace the rules for what a sandbox may reach"}
	addNetworkFlags(command, &network)
	command.Flags().Bool("public", false, "reach the public internet, as by default")
	command.MarkFlagsOneRequired("public", "no-network", "allow", "deny")
	command.MarkFlagsMutuallyExclusive("public", "no-network", "allow")
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, _ []string) error {
		if err := sb.SetNetwork(ctx, network); err != nil {
			return err
		}
		return a.show(map[string]string{"id": sb.ID()})
	})
}
