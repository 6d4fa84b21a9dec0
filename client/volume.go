package client

import (
	"context"
	"iter"
	"log/slog"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/provider"
)

type (
	// Volume is a directory that outlives the sandboxes which mount it.
	Volume = provider.Volume
	// VolumeMount shows a volume inside a sandbox. See [Spec].Volumes.
	VolumeMount = provider.VolumeMount
)

func (c *Client) volumeKeeper() (provider.VolumeKeeper, error) {
	p, err := c.provider(c.name)
	if err != nil {
		return nil, err
	}
	return able[provider.VolumeKeeper](p, "keep volumes")
}

// CreateVolume makes an empty volume, which lasts until [Client.DeleteVolume]. Its name has up to
// 64 letters, digits, hyphens and underscores. One that is taken is [contract.ErrConflict].
func (c *Client) CreateVolume(ctx context.Context, name string) (_ Volume, err error) {
	ctx, observed := c.observe(ctx, "CreateVolume", slog.String("volume", name))
	defer observed.end(&err)
	keeper, err := c.volumeKeeper()
	if err != nil {
		return Volume{}, err
	}
	if err := ids.CheckVolumeName(name); err != nil {
		return Volume{}, err
	}
	return keeper.CreateVolume(ctx, name)
}

// Volumes yields the provider's volumes. An error is the last thing yielded.
func (c *Client) Volumes(ctx context.Context) iter.Seq2[Volume, error] {
	return observeLoop(ctx, c, "Volumes", func(ctx context.Context) iter.Seq2[Volume, error] {
		keeper, err := c.volumeKeeper()
		if err != nil {
			return failed[Volume](err)
		}
		return keeper.Volumes(ctx)
	})
}

// DeleteVolume deletes a volume and its files. An unknown one is [ErrResourceNotFound], and one
// that a local sandbox has mounted is [contract.ErrConflict].
func (c *Client) DeleteVolume(ctx context.Context, name string) (err error) {
	ctx, observed := c.observe(ctx, "DeleteVolume", slog.String("volume", name))
	defer observed.end(&err)
	keeper, err := c.volumeKeeper()
	if err != nil {
		return err
	}
	return keeper.DeleteVolume(ctx, name)
}
