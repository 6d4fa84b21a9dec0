// Package containers holds what the Docker and Kubernetes providers share: the default images,
// a container's label and capabilities, and how its server is started.
package containers

import (
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/launch"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const (
	// KeyPrefix begins the names of our labels and annotations.
	KeyPrefix = "dev.abx."
	// StartTimeout is how long a container may take to become ready, once its image is pulled.
	// It is also the server's first deadline: the real lifetime is set when the server is ready,
	// so a container whose creator died before then ends by itself after this long.
	StartTimeout = 10 * time.Minute
	// SweepTimeout is how long the removal of ended or failed sandboxes may take.
	SweepTimeout = time.Minute
	// DeadlineSkew is how much later than the server's own deadline the recorded one may be.
	// The provider records it only after the server has answered.
	DeadlineSkew = 5 * time.Second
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

// Describe returns the encoded launch description of a container's sandbox, and its token.
// The deadline in it is startWithin from now. The provider sets spec.Lifetime later, once the
// server is ready.
func Describe(spec provider.Spec, startWithin time.Duration) (encoded []byte, token string, err error) {
	if spec.Lifetime < 0 {
		return nil, "", controlclient.CheckLifetime(spec.Lifetime)
	}
	spec.Lifetime = startWithin
	description, err := launch.Describe(spec)
	if err != nil {
		return nil, "", err
	}
	encoded, err = launch.Marshal(description)
	return encoded, description.GetToken(), err
}

// InjectedSource is the value of control.LaunchEnv in a container. It tells the server to read
// its launch description from the file that the provider has put there.
const InjectedSource = control.FromFile + control.InjectedLaunch

// Capabilities returns the only Linux capabilities that a container keeps: those that root
// needs to change the owner of files, to end processes and to become another user, as a package manager does.
func Capabilities() []string {
	return []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETGID", "SETUID"}
}
