package client

import (
	"context"
	"path"

	"github.com/agent-sandbox-go/abx/client/provider"
)

type (
	// Change is a file, link or directory that a sandbox has added, modified or removed.
	Change = provider.Change
	// ChangeOptions adjust [Sandbox.Changes]. A relative path in them starts at the work directory.
	ChangeOptions = provider.ChangeOptions
)

// Changes lists the files that differ from when the sandbox became ready, sorted by path. Mounts are
// left out. A provider that cannot tell returns [ErrFeatureNotSupported].
func (s *Sandbox) Changes(ctx context.Context, options ChangeOptions) (_ []Change, err error) {
	ctx, observed := s.observe(ctx, "Changes")
	defer observed.end(&err)
	lister, err := able[provider.ChangeLister](s.provider, "list a sandbox's changed files")
	if err != nil {
		return nil, err
	}
	given, workdir := options.Paths, ""
	options.Paths = nil
	for _, name := range given {
		if name == "" {
			return nil, errNoPath()
		}
		if !path.IsAbs(name) {
			if workdir == "" {
				entry, err := s.envd.Stat(ctx, ".")
				if err != nil {
					return nil, err
				}
				workdir = entry.GetPath()
			}
			name = path.Join("/", workdir, name)
		}
		options.Paths = append(options.Paths, path.Clean(name))
	}
	return lister.Changes(ctx, s.handle.Info.ID, options)
}
