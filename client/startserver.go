package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/serverbin"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/serverclient"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

// startScript gives the server's variables their real names, which abx-server does not take from a caller.
const startScript = `export ABX_SERVER_TOKEN="$START_TOKEN"
[ -z "$START_POLICY" ] || export ABX_SERVER_POLICY="$START_POLICY"
unset START_TOKEN START_POLICY
exec "$@"`

// ServerOptions describe the server that [Sandbox.StartServer] starts. The zero value works.
type ServerOptions struct {
	// Port is where it listens. Zero means 9000, which [Sandbox.Server] and [Sandbox.Call] use.
	Port int
	// Commands is the path, in the sandbox, of a Python file of named commands.
	Commands string
	// Policy is a server policy document, in JSON or YAML.
	Policy []byte
	// Token is what the server demands, or one of the policy's tokens if that has any. Empty means
	// the sandbox's own, which [Sandbox.Server] and [Sandbox.Call] send.
	Token string
	// Env holds NAME=value entries for the server and its commands.
	Env []string
}

// StartServer starts abx-server in a sandbox that lacks it, such as a cloud's, and returns its client
// once it answers. It uses the image's own server, or else copies in the one on this machine.
// The server lives as long as the sandbox.
//
// If a server answers on the port already, options that name only the port and the token get that one's
// client. Others are [contract.ErrConflict], since they would have no effect.
func (s *Sandbox) StartServer(ctx context.Context, options ServerOptions) (_ *serverclient.Client, err error) {
	options.Port = cmp.Or(options.Port, provider.ServerPort)
	ctx, observed := s.observe(ctx, "StartServer", slog.Int("port", options.Port))
	defer observed.end(&err)
	if err := cmp.Or(checkPort(options.Port), s.admit(options.Port, "")); err != nil {
		return nil, err
	}
	// The server trims its token, and would take a blank one for none.
	token := cmp.Or(strings.TrimSpace(options.Token), s.handle.Token, rand.Text())
	env, err := s.serverEnv(options, token)
	if err != nil {
		return nil, err
	}
	address, way := s.server.URL, serverclient.Options{Token: token, Transport: s.server, Timeout: serverclient.MaxTimeout}
	if options.Port != provider.ServerPort {
		address, way.Transport = "http://localhost:"+strconv.Itoa(options.Port), s.HTTPClient().Transport
	}
	server, err := serverclient.New(address, way)
	if err != nil {
		return nil, err
	}
	if !answers(ctx, server) {
		err = s.launchServer(ctx, server, options, env)
	} else if options.Commands != "" || len(options.Policy)+len(options.Env) > 0 {
		err = contract.ErrConflict.Errorf("a server runs on port %d already", options.Port).
			Suggest("Choose another port, or set the commands and the policy in the template or the Spec.")
	}
	if err != nil {
		return nil, err
	}
	return server, nil
}

// serverEnv returns the server's variables. Unlike arguments, they keep the token out of the list of processes.
func (s *Sandbox) serverEnv(options ServerOptions, token string) ([]string, error) {
	env := append(slices.Clone(options.Env), "START_TOKEN="+token)
	if len(options.Policy) == 0 {
		return env, nil
	}
	document, err := policy.Parse(options.Policy)
	if err != nil {
		return nil, err
	}
	s.client.warnOf(document.Warnings())
	normal, err := document.MarshalJSON()
	return append(env, "START_POLICY="+string(normal)), err
}

func answers(ctx context.Context, server *serverclient.Client) bool {
	reply, err := server.Health(ctx, nil)
	return err == nil && reply.GetStatus() == "ok"
}

// launchServer returns when server answers. If it fails, no process is left.
func (s *Sandbox) launchServer(ctx context.Context, server *serverclient.Client, options ServerOptions, env []string) error {
	program, err := s.serverProgram(ctx, options.Env)
	if err != nil {
		return err
	}
	args := []string{"-c", startScript, "sh", program, "serve", "--port", strconv.Itoa(options.Port)}
	if options.Commands != "" {
		args = append(args, "--commands="+options.Commands)
	}
	said := &headTail{limit: exitErrorStderr}
	cmd := s.Command(ctx, "sh", args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = env, io.Discard, said
	if err := cmd.Start(); err != nil {
		return err
	}
	for pause := time.Millisecond; !answers(ctx, server); pause = min(2*pause, maxPortPoll) {
		select {
		case <-time.After(pause):
		case <-cmd.done:
			err := cmd.Wait()
			if ctx.Err() != nil {
				return transport.ContextError(ctx)
			} else if _, exited := errors.AsType[*ExitError](err); err != nil && !exited {
				return err
			}
			return contract.ErrConnection.Errorf("the server ended before it answered: %s", strings.TrimSpace(string(said.marked()))).
				Suggest("Correct what it names, and start it again.")
		}
	}
	return cmd.Detach()
}

// serverProgram returns the path of a server in the sandbox, and first copies one there if need be.
func (s *Sandbox) serverProgram(ctx context.Context, env []string) (string, error) {
	search := s.Command(ctx, "sh", "-c", "command -v abx-server || command -v agent-sandbox-server || uname -m")
	search.Env = env
	output, err := search.Output()
	if err != nil {
		return "", err
	}
	found := strings.TrimSpace(string(output))
	if strings.Contains(found, "/") {
		return found, nil
	}
	arch, known := map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[found]
	if !known {
		return "", contract.ErrFeatureNotSupported.Errorf("there is no abx-server for the sandbox's machine, %.40q", found)
	}
	local, err := serverbin.FindFor(s.client.settings(contract.ConfigServerBinary), s.client.settings(contract.ConfigHome), arch)
	if err != nil {
		return "", err
	}
	file, err := os.Open(local)
	if err != nil {
		return "", contract.AsError(err)
	}
	defer file.Close()
	// A program that embeds the server acts as one only under this name.
	program := "/tmp/.abx-" + rand.Text() + "/abx-server"
	return program, s.Files().Write(ctx, program, file, WithMode(0o755))
}
