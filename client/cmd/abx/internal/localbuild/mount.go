package localbuild

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/agent-sandbox-go/abx/contract/control"
)

// mount is a --mount of a RUN. The sandbox gets a copy of its content, so a command has no way to
// the host's files, and builds that share a cache cannot disturb each other: the last to end wins.
type mount struct {
	*instructions.Mount
	// from is the stage that a bind mount shows, or nil for the context.
	from *stage
	// content is what the target holds, unless there is a cacheFile with an earlier command's.
	content   *node
	cacheFile string
	// kept receives what the command leaves in a cache.
	kept *draft
	// isCold ignores what the cache has, as the first mount of it does under --no-cache.
	isCold bool
}

func (p *planner) planMount(ctx context.Context, s *stage, index int, wanted *instructions.Mount) (_ *mount, err error) {
	m := &mount{Mount: wanted, content: newDir()}
	switch m.Type {
	case instructions.MountTypeBind:
		m.from, err = p.findSource(ctx, index, m.From)
	case instructions.MountTypeTmpfs:
		m.content.header.Mode = 0o1777
		if m.SizeLimit != 0 {
			err = unsupported("RUN --mount=type=tmpfs with size")
		}
	case instructions.MountTypeCache:
		h := &m.content.header
		h.Uid, h.Gid, h.Mode = int(valueOr(m.UID, 0)), int(valueOr(m.GID, 0)), int64(valueOr(m.Mode, 0o755))
		m.cacheFile = p.store.mountPath(keyOf(cmp.Or(m.CacheID, s.absolute(m.Target)), h.Uid, h.Gid, h.Mode))
		m.isCold = p.noCache && !p.caches[m.cacheFile]
		put(&p.caches, m.cacheFile, true)
		if m.From != "" || m.Source != "" {
			err = unsupported("RUN --mount=type=cache with from or source")
		} else if p.options.NoCacheMounts {
			err = mistake("a cache mount is not allowed in this build")
		}
	default:
		err = unsupported("RUN --mount=type=%s", m.Type)
	}
	if err == nil && m.Target == "" {
		err = mistake("a mount has no target")
	}
	m.Target = s.absolute(m.Target)
	return m, err
}

func valueOr(value *uint64, otherwise uint64) uint64 {
	if value == nil {
		return otherwise
	}
	return *value
}

// prepareMounts adds the mounts to the order, and returns a fingerprint of each bind mount's files.
func (r *running) prepareMounts(ctx context.Context, files *tree) (fingerprints [][]byte, err error) {
	for _, m := range r.mounts {
		target, _, err := files.resolve(m.Target)
		if err != nil {
			return nil, err
		}
		r.order.Mounts = append(r.order.Mounts, control.BuildMount{Target: target, Keep: m.cacheFile != ""})
		if m.Type != instructions.MountTypeBind {
			continue
		}
		sources, err := r.sourceTree(ctx, m.from)
		if err != nil {
			return nil, err
		}
		if m.content, err = findFile(sources, m.Source, m.from == nil); err != nil {
			return nil, err
		}
		w := newArchiveWriter(ctx, io.Discard)
		w.fingerprint = sha256.New()
		if err := w.writeTree(m.content); err != nil {
			return nil, err
		}
		fingerprints = append(fingerprints, w.fingerprint.Sum(nil))
	}
	return fingerprints, nil
}

func (m *mount) send(ctx context.Context, to io.Writer) error {
	if m.cacheFile != "" && !m.isCold {
		if err := copyFileTo(to, m.cacheFile); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return newArchiveWriter(ctx, to).writeTree(m.content)
}

// keep saves a cache for the next command that mounts it.
func (m *mount) keep() error {
	if m.kept == nil || m.ReadOnly {
		return nil
	}
	// The archive is empty if the command has removed the directory itself.
	if m.kept.size <= 2*blockSize {
		return os.RemoveAll(m.cacheFile)
	}
	return m.kept.moveTo(m.cacheFile)
}
