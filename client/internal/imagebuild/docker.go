package imagebuild

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/contract"
)

// answerTimeout leaves time for an engine that starts on demand, or is reached over SSH.
const answerTimeout = 15 * time.Second

// Answers reports whether there is a docker command, and an engine behind it.
func (e Engine) Answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return e.docker(ctx, "version").Run() == nil
}

// BuildDraft implements [Builder].
func (e Engine) BuildDraft(ctx context.Context, b Build, name string) (Image, func(), error) {
	flags := []string{"--file", cmp.Or(b.Dockerfile, filepath.Join(b.Dir, catalog.Dockerfile))}
	if b.Target != "" {
		flags = append(flags, "--target="+b.Target)
	}
	if b.NoCache {
		flags = append(flags, "--no-cache")
	}
	if err := e.build(ctx, b, name, b.Args, nil, append(flags, b.Dir)...); err != nil {
		return Image{}, nil, err
	}
	discard := func() { _, _ = e.query(context.WithoutCancel(ctx), "rmi", "--no-prune", name) } // or a stray tag stays
	draft, err := e.Inspect(ctx, name)
	if err != nil {
		discard()
		return Image{}, nil, err
	}
	return draft, discard, nil
}

// BuildFinal implements [Builder].
func (e Engine) BuildFinal(ctx context.Context, b Build, archive []byte, args map[string]string) (string, error) {
	if err := e.build(ctx, b, b.Tag, args, bytes.NewReader(archive), "-"); err != nil {
		return "", err
	}
	built, err := e.Inspect(ctx, b.Tag)
	return built.ID, err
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

// Save writes an image to a file, as an archive.
func (e Engine) Save(ctx context.Context, image, file string) error {
	_, err := e.query(ctx, "save", "--output", file, "--", image)
	return err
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
