package envd

import (
	"context"
	"errors"
	"iter"

	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

// Stat describes a path.
func (c *Client) Stat(ctx context.Context, path string) (*envdv1.EntryInfo, error) {
	response, err := repeatable(ctx, c, contract.ErrFileNotFound, c.filesystem.Stat, &envdv1.StatRequest{Path: path})
	return response.GetEntry(), err
}

// List describes a directory's entries.
func (c *Client) List(ctx context.Context, path string) ([]*envdv1.EntryInfo, error) {
	response, err := repeatable(ctx, c, contract.ErrFileNotFound, c.filesystem.ListDir, &envdv1.ListDirRequest{Path: path, Depth: 1})
	if ours := c.ours.Load(); err == nil && len(response.GetEntries()) == 0 && (ours == nil || !*ours) {
		// Some envds list a missing directory as an empty one.
		_, err = c.Stat(ctx, path)
	}
	return response.GetEntries(), err
}

// Mkdir makes a directory and its parents, unless it exists.
func (c *Client) Mkdir(ctx context.Context, path string) error {
	_, err := repeatable(ctx, c, contract.ErrFileNotFound, c.filesystem.MakeDir, &envdv1.MakeDirRequest{Path: path})
	if errors.Is(err, contract.ErrAlreadyExists) {
		if entry, statErr := c.Stat(ctx, path); statErr != nil || entry.GetType() == envdv1.FileType_FILE_TYPE_DIRECTORY {
			return nil
		}
	}
	return err
}

// Move renames a path. It is not repeated, since the second try would miss the source.
func (c *Client) Move(ctx context.Context, source, destination string) error {
	_, err := c.filesystem.Move(ctx, &envdv1.MoveRequest{Source: source, Destination: destination})
	return c.Link.Explain(ctx, coded(err, contract.ErrFileNotFound))
}

// Remove removes a path and all that is below it.
func (c *Client) Remove(ctx context.Context, path string) error {
	return c.Link.Retry(ctx, func() error {
		_, err := c.filesystem.Remove(ctx, &envdv1.RemoveRequest{Path: path})
		return coded(err, contract.ErrFileNotFound)
	})
}

// Watch returns once the watch is armed. It ends with ctx, or with the loop over its events.
func (c *Client) Watch(ctx context.Context, path string, recursive bool) (iter.Seq2[*envdv1.FilesystemEvent, error], error) {
	stream, err := c.filesystem.WatchDir(transport.Prompt(ctx), &envdv1.WatchDirRequest{Path: path, Recursive: recursive})
	if err != nil {
		return nil, c.Link.Explain(ctx, coded(err, contract.ErrFileNotFound))
	}
	ended := func() error {
		if err := stream.Err(); err != nil {
			return c.Link.Explain(ctx, coded(err, contract.ErrFileNotFound))
		}
		return c.Link.Explain(ctx, transport.Lost(errors.New("the watch ended")))
	}
	if !stream.Receive() {
		defer stream.Close()
		return nil, ended()
	}
	return func(yield func(*envdv1.FilesystemEvent, error) bool) {
		defer stream.Close()
		for stream.Receive() {
			if event := stream.Msg().GetFilesystem(); event != nil && !yield(event, nil) {
				return
			}
		}
		yield(nil, ended())
	}, nil
}
