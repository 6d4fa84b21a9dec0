package main

import (
	"context"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/cloudtemplate"
	"github.com/agent-sandbox-go/abx/contract"
)

func (a *app) volumeCommand() *cobra.Command {
	command := group("volume", "Keep directories that outlive the sandboxes which mount them",
		a.createVolumeCommand(),
		&cobra.Command{Use: "list", Short: "List the volumes", Args: cobra.NoArgs, RunE: a.listVolumes, Example: "  abx volume list --json"},
		a.deleteVolumeCommand())
	command.Example = command.Commands()[0].Example
	return command
}

// volumeManager is a client, or the API of Alibaba Cloud, which needs other credentials than its sandboxes do.
type volumeManager interface {
	CreateVolume(ctx context.Context, name string) (client.Volume, error)
	Volumes(ctx context.Context) iter.Seq2[client.Volume, error]
	DeleteVolume(ctx context.Context, name string) error
}

func (a *app) volumeManager() (volumeManager, error) {
	if a.config.Get(contract.ConfigProvider) == cloudtemplate.Alibaba {
		return cloudtemplate.OpenAlibabaVolumes(a.config.Get)
	}
	return a.client()
}

func (a *app) createVolumeCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "create NAME", Short: "Make an empty volume", Args: cobra.ExactArgs(1),
		Example: `  abx volume create cache
  abx create --volume cache:/cache
  echo '{"ossVolumeConfig": {"bucketName": "mine", "endpoint": "ENDPOINT"}}' >oss.json
  abx --provider alicloud-express volume create data --storage oss.json`,
	}
	storage := command.Flags().String("storage", "", "on Alibaba Cloud, a JSON `file` that names the bucket or the file system")
	command.RunE = func(command *cobra.Command, args []string) error {
		return a.createVolume(command.Context(), args[0], *storage)
	}
	return command
}

func (a *app) createVolume(ctx context.Context, name, storageFile string) error {
	c, err := a.volumeManager()
	if err != nil {
		return err
	}
	var storage []byte
	if storageFile != "" {
		if storage, err = os.ReadFile(storageFile); err != nil {
			return contract.AsError(err)
		}
	}
	if cloud, isAlibaba := c.(*cloudtemplate.AlibabaVolumes); isAlibaba {
		if cloud.Storage, err = cloudtemplate.ParseStorage(string(storage)); err != nil {
			return err
		}
	} else if storageFile != "" {
		return contract.ErrFeatureNotSupported.Errorf("only the %s provider takes --storage", cloudtemplate.Alibaba).Suggest("Leave it out.")
	}
	volume, err := c.CreateVolume(ctx, name)
	if err != nil {
		return err
	}
	return a.show(volume, row(volume.Name))
}

func (a *app) listVolumes(command *cobra.Command, _ []string) error {
	c, err := a.volumeManager()
	if err != nil {
		return err
	}
	volumes := []client.Volume{}
	for volume, err := range c.Volumes(command.Context()) {
		if err != nil {
			return err
		}
		volumes = append(volumes, volume)
	}
	slices.SortFunc(volumes, func(x, y client.Volume) int { return strings.Compare(x.Name, y.Name) })
	rows := [][]string{row("NAME", "CREATED", "DIRECTORY")}
	for _, volume := range volumes {
		created := ""
		if !volume.CreatedAt.IsZero() {
			created = volume.CreatedAt.Local().Format(time.DateTime)
		}
		rows = append(rows, row(volume.Name, created, volume.Dir))
	}
	return a.show(volumes, rows...)
}

func (a *app) deleteVolumeCommand() *cobra.Command {
	command := &cobra.Command{Use: "delete NAME", Short: "Delete a volume and its files", Args: cobra.ExactArgs(1), Example: "  abx volume delete cache --yes"}
	yes := command.Flags().BoolP("yes", "y", false, "do not ask")
	command.RunE = func(command *cobra.Command, args []string) error {
		c, err := a.volumeManager()
		if err != nil {
			return err
		}
		question := "Delete the volume " + args[0] + " and all its files?"
		if _, isAlibaba := c.(*cloudtemplate.AlibabaVolumes); isAlibaba {
			question = "Delete the volume " + args[0] + "? Its storage keeps the files."
		}
		if err := a.confirm(*yes, question); err != nil {
			return err
		}
		if err := c.DeleteVolume(command.Context(), args[0]); err != nil {
			return err
		}
		return a.show(map[string]string{"deleted": args[0]})
	}
	return command
}

// parseVolumeMount refuses any other ending than ro and rw, so that a mistyped ro is not writable.
func parseVolumeMount(text string) (client.VolumeMount, error) {
	name, rest, _ := strings.Cut(text, ":")
	target, access, hasAccess := strings.Cut(rest, ":")
	if name == "" || !strings.HasPrefix(target, "/") || hasAccess && access != "ro" && access != "rw" {
		return client.VolumeMount{}, fmt.Errorf("--volume %s: write it as NAME:/INSIDE or NAME:/INSIDE:ro", text)
	}
	if strings.ContainsAny(name, `/\.`) {
		return client.VolumeMount{}, fmt.Errorf("--volume %s: it takes a volume's name; for a directory of this machine, use --mount", text)
	}
	return client.VolumeMount{Name: name, Target: target, ReadOnly: access == "ro"}, nil
}
