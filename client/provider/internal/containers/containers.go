// Package containers holds what the Docker and Kubernetes providers share: the default images,
// a container's label and capabilities, and how its server is started.
package containers

import (
	"cmp"
	"strconv"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/launch"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// The names of our labels and annotations. Running sandboxes and saved snapshots are found by
// them, so they can never change.
const (
	// IDLabel holds a sandbox's id. The NetworkPolicy of Kubernetes selects it too.
	IDLabel = "dev.abx.id"
	// RecordLabel holds a [Record]. On a Pod it is an annotation.
	RecordLabel = "dev.abx.sandbox"
	// SnapshotLabel holds the [Record] of a Docker snapshot, in base64 since a commit parses it as a Dockerfile.
	// In a registry it is the annotation that describes a Kubernetes snapshot.
	SnapshotLabel = "dev.abx.snapshot"
	// GatewayLabel holds the name of the container that is a Docker sandbox's gateway.
	GatewayLabel = "dev.abx.gateway"
	// DeadlineAnnotation is set on a Pod once its sandbox is ready.
	DeadlineAnnotation = "dev.abx.deadline"
	// StartByAnnotation is a Pod's deadline until then.
	StartByAnnotation = "dev.abx.start-by"
	// ReachAnnotation is the way through the API server that reached a Pod's server at its start.
	ReachAnnotation = "dev.abx.reach"
)

const (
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
func Describe(spec provider.Spec, startWithin time.Duration, hasGateway bool) (encoded []byte, token string, err error) {
	if spec.Lifetime < 0 {
		return nil, "", controlclient.CheckLifetime(spec.Lifetime)
	}
	spec.Lifetime = startWithin
	description, err := launch.Describe(spec)
	if err != nil {
		return nil, "", err
	}
	description.Gateway = hasGateway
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

// Switch reads a setting that is true or false, and false if it is not set.
func Switch(settings provider.Settings, key string) (bool, error) {
	on, err := strconv.ParseBool(cmp.Or(settings(key), "false"))
	if err != nil {
		return false, contract.ErrConfig.Errorf("the setting %s is neither true nor false", key)
	}
	return on, nil
}
