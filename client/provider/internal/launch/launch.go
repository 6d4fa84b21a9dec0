// Package launch writes the launch description: the message from which a new abx-server learns
// its token, deadline, user, environment and policy.
package launch

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// NewToken returns a secret of 130 random bits.
func NewToken() string { return rand.Text() }

// Describe returns the launch description of a new sandbox, with a token of its own.
func Describe(spec provider.Spec) (*controlv1.Launch, error) {
	for name, value := range spec.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return nil, contract.ErrEnvInvalid.Errorf("the variable %q has a malformed name, or a NUL in its value", name)
		}
	}
	deadline, err := controlclient.DeadlineAfter(cmp.Or(spec.Lifetime, provider.DefaultLifetime))
	if err != nil {
		return nil, err
	}
	return &controlv1.Launch{
		Version: control.Version, Release: contract.Version, Token: NewToken(), Deadline: deadline,
		Env: spec.Env, User: spec.User, Workdir: spec.Workdir, Policy: spec.Policy,
	}, nil
}

// Marshal encodes a description, for a file or a socket.
func Marshal(description proto.Message) ([]byte, error) {
	encoded, err := proto.Marshal(description)
	if err != nil {
		return nil, contract.ErrInvalidArgument.Errorf("a text in the sandbox's description is not UTF-8: %w", err)
	}
	if len(encoded) > control.MaxBytes {
		return nil, contract.ErrInvalidArgument.Errorf("the sandbox's description is larger than %d MiB", control.MaxBytes>>20).
			Suggest("Put large values in files, not in the environment.")
	}
	return encoded, nil
}

// EnvValue returns the value of control.LaunchEnv that carries the description itself.
// Linux limits a variable to 128 KiB: a larger one goes in a file.
func EnvValue(description *controlv1.Launch) (string, error) {
	encoded, err := Marshal(description)
	return control.FromBase64 + base64.StdEncoding.EncodeToString(encoded), err
}
