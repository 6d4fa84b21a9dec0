package main

import (
	"context"
	"errors"
	"runtime"
	"slices"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/internal/initimage"
	"github.com/agent-sandbox-go/abx/client/internal/serverbin"
	"github.com/agent-sandbox-go/abx/client/provider/microvm"
	"github.com/agent-sandbox-go/abx/contract"
)

// setup is what `abx provider setup` has made.
type setup struct {
	// Servers are paths, by architecture.
	Servers   map[string]string `json:"servers"`
	InitImage string            `json:"init_image,omitempty"`
}

func (a *app) setupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "setup",
		Short: "Prepare a kernel for microVMs, the Linux server for containers, or the init image for Kubernetes",
		Example: `  abx provider setup --provider microvm
  abx provider setup --kernel /boot/vmlinuz-6.1.0-30-amd64
  abx provider setup
  abx provider setup --init-image registry.example.com/team/abx-init --arch amd64,arm64`,
		Args: cobra.NoArgs,
	}
	architectures := command.Flags().StringSlice("arch", []string{runtime.GOARCH}, "the architectures of your images or nodes")
	initImage := command.Flags().String("init-image", "", "also push the init image under this `name`")
	output := command.Flags().StringP("output", "o", "", "write the init image to a `file` instead, for kind or ctr to load")
	kernel := command.Flags().String("kernel", "", "for microVMs, a `file` to take the kernel from: a .deb, or a vmlinuz whose modules are installed")
	command.MarkFlagsMutuallyExclusive("kernel", "arch")
	command.MarkFlagsMutuallyExclusive("kernel", "init-image")
	command.RunE = func(command *cobra.Command, _ []string) error {
		isForContainers := slices.ContainsFunc([]string{"arch", "init-image", "output"}, command.Flags().Changed)
		if *kernel != "" || !isForContainers && a.configErr == nil && a.config.Get(contract.ConfigProvider) == microvm.Name {
			return a.setUpMicroVM(command.Context(), *kernel)
		}
		if len(*architectures) == 0 || *output != "" && (*initImage == "" || len(*architectures) > 1) {
			return usageError(command, errors.New("--arch needs a value, and --output needs --init-image and one architecture"))
		}
		made, err := a.setUp(command.Context(), *architectures, *initImage, *output)
		if err != nil {
			return err
		}
		if made.InitImage != "" {
			a.note("to use it: abx config set kubernetes.init_image %s", made.InitImage)
			return a.show(made, row(made.InitImage))
		}
		var rows [][]string
		for _, arch := range *architectures {
			rows = append(rows, row(made.Servers[arch]))
		}
		return a.show(made, rows...)
	}
	return command
}

func (a *app) setUp(ctx context.Context, architectures []string, initImage, output string) (made setup, err error) {
	var name initimage.Name
	if initImage != "" {
		if name, err = initimage.ParseName(initImage); err != nil {
			return made, err
		}
		made.InitImage = name.String()
	}
	made.Servers = map[string]string{}
	for _, arch := range architectures {
		if made.Servers[arch], err = a.linuxServer(ctx, arch); err != nil {
			return made, err
		}
	}
	if output != "" {
		err = name.Save(output, architectures[0], made.Servers[architectures[0]])
	} else if initImage != "" {
		a.note("pushing %s", name)
		err = name.Push(ctx, made.Servers)
	}
	return made, err
}

// linuxServer builds the server, unless the user has named one that fits.
func (a *app) linuxServer(ctx context.Context, arch string) (string, error) {
	if a.configErr != nil {
		return "", a.configErr
	}
	if named := a.config.Get(contract.ConfigServerBinary); named != "" && serverbin.CheckStatic(named, arch) == nil {
		return named, nil
	}
	a.note("building abx-server for linux/%s", arch)
	return serverbin.Build(ctx, a.config.Get(contract.ConfigHome), arch)
}
