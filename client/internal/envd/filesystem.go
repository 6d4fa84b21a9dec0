package envd

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/internal/watchdog"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

// slowSilences bounds a call that may rightly take minutes, on a server that cannot say whether it is still at work.
const slowSilences = 10

// spell returns a path as a request carries it: in its string field, and in the raw field beside that.
func (c *Client) spell(ctx context.Context, path string) (text string, raw []byte, err error) {
	if utf8.ValidString(path) {
		return path, nil, nil
	}
	ours, err := c.Ours(ctx)
	if err != nil {
		return "", nil, err
	}
	if !ours {
		return "", nil, contract.ErrInvalidArgument.Errorf("%w: %q", ErrNeedsUTF8, path).
			Suggest("Spell it in a shell line, as in $'caf\\351'.")
	}
	// An older abx-server ignores the raw field. It refuses a NUL, and so acts on no other file.
	return strings.ToValidUTF8(path, "\x00"), []byte(path), nil
}

// ErrNeedsUTF8 is in the chain of a call that a stock envd cannot be sent.
var ErrNeedsUTF8 = errors.New("this sandbox's envd can only read and write a file whose path is not UTF-8")

// Exact returns the name that a reply's string field and its raw field stand for.
func Exact(text string, raw []byte) string { return cmp.Or(string(raw), text) }

// Stat describes a path.
func (c *Client) Stat(ctx context.Context, path string) (*envdv1.EntryInfo, error) {
	text, raw, err := c.spell(ctx, path)
	if err != nil {
		return nil, err
	}
	response, err := repeatable(ctx, c, contract.ErrFileNotFound, c.filesystem.Stat, &envdv1.StatRequest{Path: text, RawPath: raw})
	return response.GetEntry(), err
}

// List describes a directory's entries.
func (c *Client) List(ctx context.Context, path string) ([]*envdv1.EntryInfo, error) {
	text, raw, err := c.spell(ctx, path)
	if err != nil {
		return nil, err
	}
	var response *envdv1.ListDirResponse
	err = c.Link.Retry(ctx, func() (err error) {
		// A large listing may have to wait for the server's memory.
		response, err = c.filesystem.ListDir(watchdog.AtMost(ctx, 1), &envdv1.ListDirRequest{Path: text, RawPath: raw, Depth: 1})
		return coded(err, contract.ErrFileNotFound)
	})
	if ours := c.ours.Load(); err == nil && len(response.GetEntries()) == 0 && (ours == nil || !*ours) {
		// Some envds list a missing directory as an empty one.
		_, err = c.Stat(ctx, path)
	}
	return response.GetEntries(), err
}

// Mkdir makes a directory and its parents, unless it exists.
func (c *Client) Mkdir(ctx context.Context, path string) error {
	text, raw, err := c.spell(ctx, path)
	if err != nil {
		return err
	}
	err = c.changeFiles(watchdog.AtMost(ctx, 1), func(ctx context.Context) error {
		return c.Link.Retry(ctx, func() error {
			_, err := c.filesystem.MakeDir(ctx, &envdv1.MakeDirRequest{Path: text, RawPath: raw})
			return coded(err, contract.ErrFileNotFound)
		})
	})
	if errors.Is(err, contract.ErrAlreadyExists) {
		if entry, statErr := c.Stat(ctx, path); statErr != nil || entry.GetType() == envdv1.FileType_FILE_TYPE_DIRECTORY {
			return nil
		}
	}
	return err
}

// Move renames a path. It is not repeated, since the second try would miss the source.
func (c *Client) Move(ctx context.Context, source, destination string) (err error) {
	request := &envdv1.MoveRequest{}
	if request.Source, request.RawSource, err = c.spell(ctx, source); err != nil {
		return err
	}
	if request.Destination, request.RawDestination, err = c.spell(ctx, destination); err != nil {
		return err
	}
	return c.changeFiles(watchdog.AtMost(ctx, slowSilences), func(ctx context.Context) error {
		_, err := c.filesystem.Move(ctx, request)
		return c.Link.Explain(ctx, coded(err, contract.ErrFileNotFound))
	})
}

// Remove removes a path and all that is below it.
func (c *Client) Remove(ctx context.Context, path string) error {
	text, raw, err := c.spell(ctx, path)
	if err != nil {
		return err
	}
	return c.changeFiles(watchdog.AtMost(ctx, slowSilences), func(ctx context.Context) error {
		return c.Link.Retry(ctx, func() error {
			_, err := c.filesystem.Remove(ctx, &envdv1.RemoveRequest{Path: text, RawPath: raw})
			return coded(err, contract.ErrFileNotFound)
		})
	})
}

// Watch returns once the watch is armed. It ends with ctx, or with the loop over its events.
func (c *Client) Watch(ctx context.Context, path string, recursive bool) (iter.Seq2[*envdv1.FilesystemEvent, error], error) {
	text, raw, err := c.spell(ctx, path)
	if err != nil {
		return nil, err
	}
	stream, err := c.filesystem.WatchDir(watchdog.Prompt(ctx), &envdv1.WatchDirRequest{Path: text, RawPath: raw, Recursive: recursive})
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
