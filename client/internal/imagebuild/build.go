// Package imagebuild makes a template's image with the user's docker command, which knows
// their builders, contexts and credentials.
package imagebuild

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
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
func (e Engine) Build(ctx context.Context, b Build) (string, error) {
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
	if err := e.build(ctx, b, draft, b.Args, nil, "--file", cmp.Or(b.Dockerfile, filepath.Join(b.Dir, catalog.Dockerfile)), b.Dir); err != nil {
		return "", err
	}
	defer func() { _, _ = e.query(context.WithoutCancel(ctx), "rmi", "--no-prune", draft) }() // or a stray tag stays
	base, err := e.Inspect(ctx, draft)
	if err != nil {
		return "", err
	}
	// Docker's classic builder ignores the platform when it has the base already.
	if b.Platform != "" && architectureOf(b.Platform) != base.Architecture {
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
	if err := e.build(ctx, b, b.Tag, top.args, top.context, "-"); err != nil {
		return "", err
	}
	built, err := e.Inspect(ctx, b.Tag)
	return built.ID, err
}

// architectureOf takes the other names that Docker takes.
func architectureOf(platform string) string {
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

// build passes the arguments' values in the environment, which keeps them out of the
// list of processes.
func (e Engine) build(ctx context.Context, b Build, tag string, args map[string]string, stdin io.Reader, rest ...string) error {
	cmd := e.docker(ctx, "build", "--force-rm", "--tag", tag)
	cmd.Stdin = stdin
	if b.Platform != "" {
		cmd.Args = append(cmd.Args, "--platform", b.Platform)
	}
	for name, value := range args {
		// A variable that docker itself obeys, such as PATH or HTTP_PROXY, must stay as it is.
		if own, set := os.LookupEnv(name); set && own != value {
			cmd.Args = append(cmd.Args, "--build-arg="+name+"="+value)
		} else {
			cmd.Args, cmd.Env = append(cmd.Args, "--build-arg="+name), append(cmd.Env, name+"="+value)
		}
	}
	cmd.Args = append(cmd.Args, rest...)
	return e.run(ctx, cmd, "Mend what the output names.")
}

// Inspect describes an image that the engine has.
func (e Engine) Inspect(ctx context.Context, reference string) (Image, error) {
	output, err := e.query(ctx, "image", "inspect", "--", reference)
	if err != nil {
		return Image{}, err
	}
	var images []Image
	if json.Unmarshal(output, &images) != nil || len(images) != 1 {
		return Image{}, contract.ErrProvider.Errorf("docker describes %s in an unknown form", reference)
	}
	return images[0], nil
}

// Push sends an image to a repository under a tag, and returns its reference by digest.
func (e Engine) Push(ctx context.Context, image, repository, tag string) (string, error) {
	target := repository + ":" + tag
	if _, err := e.query(ctx, "tag", "--", image, target); err != nil {
		return "", err
	}
	if err := e.run(ctx, e.docker(ctx, "push", "--", target), "Check the registry's name, and run `docker login`."); err != nil {
		return "", err
	}
	pushed, err := e.Inspect(ctx, target)
	for _, reference := range pushed.RepoDigests {
		if strings.HasPrefix(reference, repository+"@") {
			return reference, nil
		}
	}
	return target, err
}

// docker returns a command for the engine on which the docker provider will look for the image.
func (e Engine) docker(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "docker", args...)
	cmd.Env = os.Environ()
	if host := e.Settings("docker.host"); host != "" {
		cmd.Env = append(cmd.Env, "DOCKER_HOST="+host, "DOCKER_CONTEXT=")
	}
	return cmd
}

func (e Engine) query(ctx context.Context, args ...string) ([]byte, error) {
	var output bytes.Buffer
	cmd := e.docker(ctx, args...)
	cmd.Stdout = &output
	err := Engine{}.run(ctx, cmd, "Check that the engine runs, and that `docker images` lists the image.")
	return output.Bytes(), err
}

func (e Engine) run(ctx context.Context, cmd *exec.Cmd, remedy string) error {
	var said tail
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

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(data []byte) (int, error) {
	const kept = 4 << 10
	*t = append(*t, data...)
	*t = (*t)[max(0, len(*t)-kept):]
	return len(data), nil
}
