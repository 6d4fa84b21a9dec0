package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/image"
	"github.com/agent-sandbox-go/abx/contract"
)

func (a *app) imageCommand() *cobra.Command {
	list := a.onCache(&cobra.Command{Use: "list", Short: "List the cached images, newest first", Args: cobra.NoArgs},
		func(_ *cobra.Command, cache *image.Cache) ([]image.Image, error) { return cache.List() })

	pull := a.onCache(&cobra.Command{Use: "pull REF", Short: "Fetch an image, or bring a cached tag up to date", Args: cobra.ExactArgs(1)},
		func(command *cobra.Command, cache *image.Cache) ([]image.Image, error) {
			report, erase := a.progressBar()
			defer erase()
			pulled, err := cache.Pull(command.Context(), command.Flags().Arg(0), report)
			return []image.Image{pulled}, err
		})

	prune := &cobra.Command{Use: "prune", Short: "Remove the images that no sandbox or snapshot uses, and list them", Args: cobra.NoArgs}
	yes := prune.Flags().BoolP("yes", "y", false, "do not ask")
	a.onCache(prune, func(_ *cobra.Command, cache *image.Cache) ([]image.Image, error) {
		if err := a.confirm(*yes, "Remove all unused images?"); err != nil {
			return nil, err
		}
		return cache.Prune()
	})
	return group("image", "The images that local sandboxes run on", list, pull, prune)
}

// onCache finishes a command whose result is a list of images.
func (a *app) onCache(command *cobra.Command, do func(*cobra.Command, *image.Cache) ([]image.Image, error)) *cobra.Command {
	command.RunE = func(command *cobra.Command, _ []string) error {
		if a.configErr != nil {
			return a.configErr
		}
		cache, err := image.OpenCache(a.config.Get(contract.ConfigHome))
		if err != nil {
			return err
		}
		images, err := do(command, cache)
		if err != nil {
			return err
		}
		rows := [][]string{row("ID", "SIZE", "PULLED", "NAMES")}
		for _, i := range images {
			id := fmt.Sprintf("%.12s", strings.TrimPrefix(i.ID, "sha256:"))
			rows = append(rows, row(id, byteSize(i.SizeBytes), i.PulledAt.Local().Format(time.DateTime), strings.Join(i.References, " ")))
		}
		return a.show(images, rows...)
	}
	return command
}
