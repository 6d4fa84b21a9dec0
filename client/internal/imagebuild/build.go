// Package imagebuild makes a template's image: the author's Dockerfile, and over it the server and
// the template. A [Builder] runs the Dockerfiles. The one here is the user's docker command, which
// knows their builders, contexts and credentials.
package imagebuild

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/scaffold"
	"github.com/agent-sandbox-go/abx/client/internal/templatespec"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

// Engine runs docker.
type Engine struct {
	Settings provider.Settings
	// Log gets what docker and go print. If it is nil, a failure quotes the end of that.
	Log io.Writer
}

// Build describes an image to make.
type Build struct {
	Dir      string
	Template *template.Template
	Profile  template.Profile
	Tag      string
	// Dockerfile is the directory's own if empty.
	Dockerfile string
	Platform   string
	// Args are the Dockerfile's build arguments.
	Args map[string]string
	// Target is the stage to build. Empty means the last.
	Target string
	// NoCache runs every step again.
	NoCache bool
}

// Builder runs the two Dockerfiles of a template.
type Builder interface {
	// BuildDraft builds the author's Dockerfile, and gives the image a name until discard is called.
	BuildDraft(ctx context.Context, b Build, name string) (draft Image, discard func(), err error)
	// BuildFinal builds a tar archive that holds a Dockerfile, which starts from the draft, and
	// its files. It tags the image with b.Tag, and returns its id.
	BuildFinal(ctx context.Context, b Build, archive []byte, args map[string]string) (string, error)
}

// Image is what the engine knows of an image.
type Image struct {
	ID           string
	Architecture string
	RepoDigests  []string
	Config       struct {
		WorkingDir string
		Labels     map[string]string
	}
}

// Build makes the author's image, lays the server and the template over it, and returns its id.
func (e Engine) Build(ctx context.Context, builder Builder, b Build) (string, error) {
	dir, err := filepath.Abs(b.Dir)
	if err != nil {
		return "", err
	}
	if b.Dir, b.Platform = dir, cmp.Or(b.Platform, b.Profile.Platform); b.Profile.Platform != "" && b.Platform != b.Profile.Platform {
		return "", contract.ErrFeatureNotSupported.Errorf("this provider runs only %s", b.Profile.Platform).Suggest("Leave --platform out.")
	}
	if b.Platform != "" && (!strings.HasPrefix(b.Platform, "linux/") || strings.Contains(b.Platform, ",")) {
		return "", contract.ErrInvalidArgument.Errorf("%q is not one Linux platform", b.Platform).Suggest("Give linux/amd64 or linux/arm64.")
	}
	scratch, err := os.MkdirTemp("", "abx-build")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	if b.Dockerfile == "" && !b.has(catalog.Dockerfile) {
		b.Dockerfile = filepath.Join(scratch, catalog.Dockerfile)
		if err := os.WriteFile(b.Dockerfile, e.implicitDockerfile(b), 0o600); err != nil {
			return "", err
		}
	}

	// The tag never names an image that lacks the template's policy.
	draft := "abx-draft:" + strings.ToLower(rand.Text())
	base, discard, err := builder.BuildDraft(ctx, b, draft)
	if err != nil {
		return "", err
	}
	defer discard()
	// Docker's classic builder ignores the platform when it has the base already.
	if b.Platform != "" && ArchitectureOf(b.Platform) != base.Architecture {
		return "", contract.ErrInvalidArgument.Errorf("the Dockerfile gave an image for linux/%s, and not for %s", base.Architecture, b.Platform).
			Suggest("Name a base that has this platform, and get it with `docker pull --platform " + b.Platform + "`.")
	}
	server, err := e.server(ctx, b, base.Architecture, scratch)
	if err != nil {
		return "", err
	}
	top, err := newOverlay(b, draft, base, server)
	if err != nil {
		return "", err
	}
	return builder.BuildFinal(ctx, b, top.context.Bytes(), top.args)
}

// ArchitectureOf returns that of a platform such as linux/arm64. It takes the other names that Docker takes.
func ArchitectureOf(platform string) string {
	name := strings.ToLower(strings.Split(platform, "/")[1])
	return cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[name], name)
}

func (b Build) has(name string) bool {
	_, err := os.Stat(filepath.Join(b.Dir, name))
	return err == nil
}

func (e Engine) implicitDockerfile(b Build) []byte {
	kind := scaffold.Minimal
	if b.has(catalog.PythonCommands) {
		kind = scaffold.Python
	}
	b.Profile.Base = cmp.Or(templatespec.FillBase(b.Template.Base, e.Settings), b.Profile.Base)
	b.Profile.User, b.Profile.Workdir = "", cmp.Or(b.Template.Workdir, b.Profile.Workdir)
	return scaffold.Files(scaffold.Options{Kind: kind, Profile: b.Profile})[catalog.Dockerfile]
}

func (e Engine) run(ctx context.Context, cmd *exec.Cmd, remedy string) error {
	var said Tail
	if cmd.Stderr = e.Log; e.Log == nil {
		cmd.Stderr = &said
	}
	if cmd.Stdout == nil {
		cmd.Stdout = cmd.Stderr
	}
	switch err := cmd.Run(); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return contract.ErrConfig.Errorf("building this template needs %s, which is not on PATH", cmd.Args[0]).
			Suggest("Install it. Podman serves as docker with its podman-docker package.")
	default:
		failure := fmt.Sprintf("%s %s: %v\n%s", cmd.Args[0], cmd.Args[1], err, said)
		return contract.ErrProvider.Errorf("%s", strings.TrimSpace(failure)).Suggest(remedy)
	}
}

// Tail keeps the end of what is written to it.
type Tail []byte

func (t *Tail) Write(data []byte) (int, error) {
	const kept = 4 << 10
	*t = append(*t, data...)
	*t = (*t)[max(0, len(*t)-kept):]
	return len(data), nil
}
