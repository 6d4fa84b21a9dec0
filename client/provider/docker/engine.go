package docker

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"

	"github.com/docker/cli/cli/connhelper"
	"github.com/docker/go-connections/tlsconfig"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/contract"
)

// defaultContext is the docker command's name for having no context.
const defaultContext = "default"

// endpoint is where an engine is.
type endpoint struct {
	Host          string
	SkipTLSVerify bool
	// context and certificates, which is a directory, are set if the endpoint is a context's.
	context, certificates string
}

// openEngine returns the address and a client of the engine that the docker command would
// use, unless named is another's address.
func openEngine(named string) (host string, engine *moby.Client, err error) {
	e := endpoint{Host: cmp.Or(named, os.Getenv(moby.EnvOverrideHost))}
	if e.Host == "" {
		if e, err = currentContext(); err != nil {
			return "", nil, contract.ErrConfig.Errorf("the current docker context: %w", err).
				Suggest("Choose one of `docker context ls` with `docker context use`, or name the engine in DOCKER_HOST.")
		}
	}
	if engine, err = e.open(); err != nil {
		return "", nil, contract.ErrConfig.Errorf("the container engine's address: %w", err).
			Suggest("Set DOCKER_HOST to an address such as unix:///var/run/docker.sock.")
	}
	return e.Host, engine, nil
}

// currentContext reads the files of `docker context`. One that is chosen but cannot be read
// is an error, since the usual socket would be another engine than the user means.
func currentContext() (endpoint, error) {
	dir := os.Getenv("DOCKER_CONFIG")
	if home, err := os.UserHomeDir(); dir == "" && err == nil {
		dir = filepath.Join(home, ".docker")
	}
	name := os.Getenv("DOCKER_CONTEXT")
	if name == "" && dir != "" {
		var config struct{ CurrentContext string }
		// The docker command also carries on without a file that is not its user's to read.
		err := readJSON(filepath.Join(dir, "config.json"), &config)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return endpoint{}, err
		}
		name = config.CurrentContext
	}
	if name == "" || name == defaultContext {
		return endpoint{Host: moby.DefaultDockerHost}, nil
	}

	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	var stored struct{ Endpoints map[string]endpoint }
	err := readJSON(filepath.Join(dir, "contexts", "meta", id, "meta.json"), &stored)
	if errors.Is(err, fs.ErrNotExist) {
		return endpoint{}, fmt.Errorf("there is none named %q", name)
	}
	if err != nil {
		return endpoint{}, err
	}
	e := stored.Endpoints["docker"]
	if e.Host == "" {
		return endpoint{}, fmt.Errorf("%q names no engine", name)
	}
	e.context = name
	e.certificates = filepath.Join(dir, "contexts", "tls", id, "docker")
	return e, nil
}

// readJSON takes an empty file for one that sets nothing.
func readJSON[T any](path string, into *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if len(data) == 0 {
		return nil
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (e endpoint) open() (*moby.Client, error) {
	ssh, err := connhelper.GetConnectionHelper(e.Host)
	switch {
	case err != nil:
		return nil, err
	case ssh != nil:
		// The dialer ignores the address. With a socket's, HTTP_PROXY does not apply.
		return moby.New(moby.WithHost("unix://ssh"), moby.WithDialContext(ssh.Dialer), moby.WithAPIVersionFromEnv())
	case e.context == "":
		return moby.New(moby.FromEnv, moby.WithHost(e.Host))
	}
	options := tlsconfig.Options{
		CAFile: e.certificate("ca.pem"), CertFile: e.certificate("cert.pem"), KeyFile: e.certificate("key.pem"),
		InsecureSkipVerify: e.SkipTLSVerify, ExclusiveRootPools: true,
	}
	if options.CAFile == "" && options.CertFile == "" && !e.SkipTLSVerify {
		return moby.New(moby.WithHost(e.Host), moby.WithAPIVersionFromEnv())
	}
	config, err := tlsconfig.Client(options)
	if err != nil {
		return nil, fmt.Errorf("the certificates of the context %q: %w", e.context, err)
	}
	secure := &http.Client{Transport: &http.Transport{TLSClientConfig: config}, CheckRedirect: moby.CheckRedirect}
	return moby.New(moby.WithHTTPClient(secure), moby.WithHost(e.Host), moby.WithAPIVersionFromEnv())
}

// certificate returns the path of one of a context's files, or "" if it has none of that name.
func (e endpoint) certificate(name string) string {
	path := filepath.Join(e.certificates, name)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return path
}
