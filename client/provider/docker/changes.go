package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client/internal/filechange"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

const (
	// originalLabel marks a container that is never started, and serves only to read an image's files.
	originalLabel = "dev.abx.original"
	// originalLimit is the age at which one is taken for the leftover of a killed program.
	originalLimit = time.Hour
)

// Changes lists the files that differ from the sandbox's image, without abx's own.
//
// The engine says only which paths were touched. Each of those is read from the container and from
// a second one of the same image, and the two are compared here.
func (p *Provider) Changes(ctx context.Context, id string, options provider.ChangeOptions) ([]provider.Change, error) {
	s, err := p.find(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := p.refusePodman(ctx); err != nil {
		return nil, err
	}
	inspected, err := p.inspect(ctx, s)
	if err != nil {
		return nil, err
	}
	touched, err := p.engine.ContainerDiff(ctx, s.container, moby.ContainerDiffOptions{})
	if err != nil {
		return nil, p.explain(ctx, "list the container's changes", err)
	}
	original, err := p.createOriginal(ctx, inspected.Image)
	if err != nil {
		return nil, p.explain(ctx, "create a container to compare with", err)
	}
	defer func() { _ = p.remove(context.WithoutCancel(ctx), original) }() // or a later call does

	c := comparison{engine: p.engine, options: options, room: filechange.MaxContentBytes, hidden: []string{control.InjectedDir}}
	for _, mount := range inspected.Mounts {
		c.hidden = append(c.hidden, mount.Destination)
	}
	if err := c.compare(ctx, touched.Changes, original, s.container); err != nil {
		return nil, p.explain(ctx, "read the container's files", err)
	}
	return filechange.Describe(c.changes, options), nil
}

// refusePodman is there because Podman follows a link that it is asked to copy, and reports a
// directory that was made anew as removed. The list would be wrong.
func (p *Provider) refusePodman(ctx context.Context) error {
	version, err := p.engine.ServerVersion(ctx, moby.ServerVersionOptions{})
	for _, component := range version.Components {
		if strings.HasPrefix(component.Name, "Podman") {
			return contract.ErrFeatureNotSupported.Errorf("Podman cannot list a sandbox's changed files exactly").Suggest("Use Docker, or the local provider.")
		}
	}
	return p.explain(ctx, "ask for the engine's version", err)
}

func (p *Provider) createOriginal(ctx context.Context, image string) (string, error) {
	listed, err := p.engine.ContainerList(ctx, moby.ContainerListOptions{All: true, Filters: moby.Filters{}.Add("label", originalLabel)})
	if err != nil {
		return "", err
	}
	for _, left := range listed.Items {
		if time.Since(time.Unix(left.Created, 0)) > originalLimit {
			_ = p.remove(ctx, left.ID) // the next call tries again
		}
	}
	// The engine finishes a request whose caller has left, and we would not learn what it made.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), containers.SweepTimeout)
	defer cancel()
	created, err := p.engine.ContainerCreate(ctx, moby.ContainerCreateOptions{
		Config:     &container.Config{Image: image, Entrypoint: []string{"/never-started"}, Labels: map[string]string{originalLabel: "true"}},
		HostConfig: &container.HostConfig{NetworkMode: "none"},
	})
	return created.ID, err
}

type comparison struct {
	engine  *moby.Client
	options provider.ChangeOptions
	// hidden are directories whose content is not the container's own.
	hidden  []string
	room    int64
	changes []*controlv1.FileChange
}

// version is a file in one of the two containers.
type version struct {
	*controlv1.FileVersion
	digest [sha256.Size]byte
}

func (c *comparison) compare(ctx context.Context, touched []container.FilesystemChange, original, current string) error {
	slices.SortFunc(touched, func(a, b container.FilesystemChange) int { return strings.Compare(a.Path+"/", b.Path+"/") })
	covered := "\x00"
	for _, t := range touched {
		leadsToWanted := slices.ContainsFunc(c.options.Paths, func(asked string) bool { return filechange.Within(asked, t.Path) })
		if filechange.Within(t.Path, covered) || c.isHidden(t.Path) || !leadsToWanted && !filechange.Wanted(c.options, t.Path) {
			continue
		}
		// An added or removed directory is read whole. In any other, the engine has named the entries to read.
		whole := t.Kind != container.ChangeModify
		if whole {
			covered = t.Path
		}
		before, after := map[string]version{}, map[string]version{}
		var err error
		if t.Kind != container.ChangeAdd {
			err = c.read(ctx, original, t.Path, whole, before)
		}
		if t.Kind != container.ChangeDelete && err == nil {
			err = c.read(ctx, current, t.Path, whole, after)
		}
		if err != nil {
			return err
		}
		c.note(before, after)
	}
	return nil
}

func (c *comparison) isHidden(name string) bool {
	return slices.ContainsFunc(c.hidden, func(dir string) bool { return filechange.Within(name, dir) })
}

// read adds the file at a path to files, and if whole is set all that is below it.
func (c *comparison) read(ctx context.Context, from, root string, whole bool, files map[string]version) error {
	copied, err := c.engine.CopyFromContainer(ctx, from, moby.CopyFromContainerOptions{SourcePath: root})
	if errdefs.IsNotFound(err) {
		return nil // the sandbox is running
	} else if err != nil {
		return err
	}
	defer copied.Content.Close()
	for archive := tar.NewReader(copied.Content); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Join(path.Dir(root), header.Name)
		if filechange.Wanted(c.options, name) && !c.isHidden(name) && !isOurs(name, header) {
			if len(c.changes)+len(files) >= filechange.MaxChanges {
				return filechange.TooMany()
			}
			if files[name], err = c.version(header, archive); err != nil {
				return err
			}
			// A second name of a file has no content of its own in an archive.
			if first, known := files[path.Join(path.Dir(root), header.Linkname)]; known && header.Typeflag == tar.TypeLink {
				files[name] = first
			}
		}
		if !whole {
			return nil
		}
	}
}

// isOurs reports whether the server has added a file to the image at its start.
func isOurs(name string, header *tar.Header) bool {
	return name == "/etc/profile.d/00-abx-path.sh" || header.Typeflag == tar.TypeSymlink && filechange.Within(header.Linkname, control.InjectedDir)
}

func (c *comparison) version(header *tar.Header, content io.Reader) (version, error) {
	v := version{FileVersion: &controlv1.FileVersion{Mode: uint32(header.Mode & 0o7777)}}
	switch header.Typeflag {
	case tar.TypeDir:
		v.Mode |= filechange.TypeDir
		return v, nil
	case tar.TypeSymlink:
		v.Mode, content = filechange.TypeLink, strings.NewReader(header.Linkname)
	case tar.TypeReg:
		v.Mode |= filechange.TypeRegular
	case tar.TypeLink:
		v.Mode |= filechange.TypeRegular
		return v, nil
	default:
		return v, nil
	}
	hash := sha256.New()
	var kept *bytes.Buffer
	if c.options.Diff && header.Size <= min(filechange.MaxFileBytes, c.room) {
		kept, c.room = bytes.NewBuffer([]byte{}), c.room-header.Size
		content = io.TeeReader(content, kept)
	}
	if _, err := io.Copy(hash, content); err != nil {
		return v, err
	}
	if hash.Sum(v.digest[:0]); kept != nil {
		v.Content = kept.Bytes()
	}
	return v, nil
}

func (c *comparison) note(before, after map[string]version) {
	for name, now := range after {
		then, existed := before[name]
		delete(before, name)
		same := existed && then.digest == now.digest && (then.GetMode()^now.GetMode())&^0o7777 == 0
		if !same || then.GetMode() != now.GetMode() {
			c.changes = append(c.changes, &controlv1.FileChange{Path: []byte(name), Before: then.FileVersion, After: now.FileVersion, SameContent: same})
		}
	}
	for name, then := range before {
		c.changes = append(c.changes, &controlv1.FileChange{Path: []byte(name), Before: then.FileVersion})
	}
}
