//go:build linux

package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/agent-sandbox-go/abx/client"
	_ "github.com/agent-sandbox-go/abx/client/image"
	"github.com/agent-sandbox-go/abx/client/provider/local"
)

const plainCreate = "plain create"

// firstCommand times the way to a new sandbox and the result of `true` there.
func (b *bench) firstCommand(create func() (*client.Sandbox, error)) contestant {
	return func() (time.Duration, error) {
		began := time.Now()
		sb, err := create()
		if err != nil {
			return 0, err
		}
		err = sb.Command(b.ctx, "true").Run()
		took := time.Since(began)
		return took, errors.Join(err, sb.Kill(b.ctx))
	}
}

func (b *bench) create() ([]row, error) {
	image := b.path("image.tar")
	if err := saveImage(image); err != nil {
		return nil, err
	}
	c, err := client.New(client.Options{})
	if err != nil {
		return nil, err
	}
	var docker contestant
	if b.dockerImage != "" {
		docker = b.dockerRun
	}
	earlier, err := b.earlierCreate()
	if err != nil {
		return nil, err
	}
	t, err := b.contest(4,
		b.firstCommand(func() (*client.Sandbox, error) { return c.Create(b.ctx, client.Spec{}) }),
		b.firstCommand(func() (*client.Sandbox, error) { return c.Create(b.ctx, client.Spec{Image: image}) }),
		b.crun(1), bubblewrap(), docker, earlier)
	if err != nil {
		return nil, err
	}
	plain := t[0].median()
	rows := []row{
		{work: "Local create to first result", unit: milliseconds, markRatio: 1.5, abx: plain, rivalName: crunName, rival: t[2].median()},
		{work: "The same, beside bubblewrap", unit: milliseconds, abx: plain, rivalName: bubblewrapName, rival: t[3].median()},
		{work: "The same, beside Docker", unit: milliseconds, markRatio: 0.1, abx: plain, rivalName: "`docker run`", rival: t[4].median()},
	}
	if earlier != nil {
		rows = append(rows, row{work: "The same, beside an earlier server", unit: milliseconds, markRatio: 1.15, abx: plain, rivalName: "`-earlier-server`", rival: t[5].median()})
	}
	return append(rows, row{work: "The same, from a cached image", unit: milliseconds, markRatio: 1.5, abx: t[1].median(), rivalName: plainCreate, rival: plain}), nil
}

// cycles counts the kills too, as crun's time has its container's removal.
func (b *bench) cycles() ([]row, error) {
	const clients = 8
	each := sized(b, 1, 16)
	c, err := client.New(client.Options{})
	if err != nil {
		return nil, err
	}
	fromAll := func(cycle contestant) contestant {
		if cycle == nil {
			return nil
		}
		return timed(func() error {
			return together(clients, each, func() error {
				_, err := cycle()
				return err
			})
		})
	}
	t, err := b.patient().contest(1, fromAll(b.firstCommand(b.creating(c))), fromAll(b.crun(clients)))
	if err != nil {
		return nil, err
	}
	count := float64(clients * each)
	return []row{{work: "Create, run and kill, 8 clients", unit: cycleRate, markRatio: 0.5, abx: t[0].rate(count), rivalName: crunName, rival: t[1].rate(count)}}, nil
}

// earlierCreate returns nil unless another server was named.
func (b *bench) earlierCreate() (contestant, error) {
	if b.earlierServer == "" {
		return nil, nil
	}
	p, err := local.New(local.Options{ServerBinary: b.earlierServer})
	if err != nil {
		return nil, err
	}
	c, err := client.New(client.Options{Provider: p})
	if err != nil {
		return nil, err
	}
	return b.firstCommand(func() (*client.Sandbox, error) { return c.Create(b.ctx, client.Spec{}) }), nil
}

// dockerRun leaves the container's removal out of the time, as a sandbox's kill is.
func (b *bench) dockerRun() (time.Duration, error) {
	docker := func(args ...string) error {
		if said, err := exec.Command("docker", args...).CombinedOutput(); err != nil {
			return fmt.Errorf("docker %s: %w: %s", args[0], err, said)
		}
		return nil
	}
	container := fmt.Sprint("abx-bench-", time.Now().UnixNano())
	took, err := timed(func() error { return docker("run", "--name", container, "--pull", "never", b.dockerImage, "true") })()
	return took, errors.Join(err, docker("rm", container))
}

// saveImage makes an image of this machine's `true` and its libraries.
func saveImage(path string) error {
	const program = "/bin/true"
	libraries, _ := exec.Command("ldd", program).Output() // it fails for a static program, which needs none
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, file := range append(regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1), program) {
		content, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		// A tar.Writer keeps its error for Close.
		_ = archive.WriteHeader(&tar.Header{Name: file[1:], Mode: 0o755, Size: int64(len(content))})
		_, _ = archive.Write(content)
	}
	if err := archive.Close(); err != nil {
		return err
	}
	image, err := mutate.AppendLayers(empty.Image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	if err != nil {
		return err
	}
	return tarball.WriteToFile(path, name.MustParseReference("localhost/true"), image)
}
