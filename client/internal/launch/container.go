package launch

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const (
	// KeyPrefix begins the names of our labels and annotations.
	KeyPrefix = "dev.abx."
	// StartTimeout bounds the start of a container whose image is there. It is also when
	// one ends whose creator died before it was ready: a lifetime counts from readiness.
	StartTimeout = 10 * time.Minute
	// SweepTimeout bounds the clearing away of what has ended or failed.
	SweepTimeout = time.Minute

	recordVersion = 1
)

// ImageOf returns the image that a container starts from: the one named, or a built-in template's.
func ImageOf(spec provider.Spec) (string, error) {
	switch {
	case spec.Image != "":
		return spec.Image, nil
	case spec.Template == "" || spec.Template == "base":
		return "docker.io/library/python:3.13-slim", nil
	case spec.Template == "code-interpreter-v1":
		return "quay.io/jupyter/scipy-notebook:python-3.12", nil
	}
	return "", contract.ErrTemplateNotFound.Errorf("there is no template %q", spec.Template).
		Suggest("Name an image, a template that has been built, base or code-interpreter-v1.")
}

// Record is what a container's label says of its sandbox. It holds no secret.
type Record struct {
	Version   int                `json:"version"`
	Template  string             `json:"template,omitempty"`
	Image     string             `json:"image"`
	User      string             `json:"user,omitempty"`
	Workdir   string             `json:"workdir,omitempty"`
	Metadata  map[string]string  `json:"metadata,omitempty"`
	Resources provider.Resources `json:"resources,omitzero"`
	CreatedAt time.Time          `json:"created_at"`
}

// NewRecord describes a sandbox that is made now.
func NewRecord(spec provider.Spec) Record {
	return Record{
		Version: recordVersion, Template: spec.Template, Image: spec.Image, User: spec.User, Workdir: spec.Workdir,
		Metadata: spec.Metadata, Resources: spec.Resources, CreatedAt: time.Now().UTC(),
	}
}

// ParseRecord reads what [Record.String] wrote.
func ParseRecord(text string) (Record, error) {
	var r Record
	if err := json.Unmarshal([]byte(text), &r); err != nil || r.Version != recordVersion {
		return r, contract.ErrProvider.Errorf("a sandbox has a record that is not of version %d", recordVersion).
			Suggest("Use the release of abx that created it.")
	}
	return r, nil
}

func (r Record) String() string {
	encoded, _ := json.Marshal(r) // only an infinite number of CPUs could fail, which CheckResources refuses
	return string(encoded)
}

// Info describes the sandbox.
func (r Record) Info(id string, state provider.State, deadline time.Time) provider.Info {
	return provider.Info{
		ID: id, State: state, Template: r.Template, Image: r.Image, Metadata: r.Metadata,
		CreatedAt: r.CreatedAt, Deadline: deadline.UTC(), Resources: r.Resources,
	}
}

// CheckResources refuses limits within which the server could not run, or which no machine has.
func CheckResources(r provider.Resources) error {
	within := func(value, least, most float64) bool { return value == 0 || least <= value && value <= most }
	if within(r.CPUs, 0.01, 4096) && within(float64(r.MemoryMiB), 32, 1<<30) && within(float64(r.DiskMiB), 64, 1<<30) &&
		within(float64(r.Processes), 32, 1<<20) {
		return nil
	}
	return contract.ErrInvalidArgument.Errorf("a limit is out of range: %g CPUs, %d MiB of memory, %d MiB of disk, %d processes", r.CPUs, r.MemoryMiB, r.DiskMiB, r.Processes).
		Suggest("The server counts against them too. Ask for at least 0.01 CPUs, 32 MiB of memory, 64 MiB of disk and 32 processes, or 0 for no limit.")
}

// ForContainer returns the launch description of a container's sandbox, encoded, and its token.
func ForContainer(spec provider.Spec, startWithin time.Duration) (encoded []byte, token string, err error) {
	if spec.Lifetime < 0 {
		_, err = After(spec.Lifetime)
		return nil, "", err
	}
	spec.Lifetime = startWithin
	description, err := Describe(spec)
	if err != nil {
		return nil, "", err
	}
	encoded, err = Marshal(description)
	return encoded, description.GetToken(), err
}

// InjectedSource is the value of control.LaunchEnv in a container.
const InjectedSource = control.FromFile + control.InjectedLaunch

// Poll asks until done says so or fails: often at first, since most waits are short.
func Poll(ctx context.Context, done func() (bool, error)) error {
	for started := time.Now(); ; {
		if finished, err := done(); finished || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return contract.AsError(context.Cause(ctx))
		case <-time.After(min(5*time.Millisecond+time.Since(started)/20, time.Second)):
		}
	}
}

// Await returns once the server is ready. Only a failure to connect is tried again.
func (c Control) Await(ctx context.Context) error {
	return Poll(ctx, func() (bool, error) {
		_, err := c.Deadline(ctx)
		if errors.Is(err, contract.ErrConnection) || err != nil && ctx.Err() != nil {
			return false, nil
		}
		return true, err
	})
}

// Capabilities are all that a container keeps: what root needs to own files, to end
// processes and to become another user, as a package manager does.
func Capabilities() []string {
	return []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETGID", "SETUID"}
}
