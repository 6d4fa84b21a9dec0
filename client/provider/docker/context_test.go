//go:build linux

package docker_test

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/docker"
)

func putFile(t *testing.T, path, content string) string {
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

// ownDockerConfig gives the test a configuration of its own, in which nothing names an engine yet.
func ownDockerConfig(t *testing.T) string {
	dir := t.TempDir()
	for name, value := range map[string]string{"DOCKER_CONFIG": dir, "DOCKER_HOST": "", "DOCKER_CONTEXT": "", "DOCKER_CERT_PATH": ""} {
		t.Setenv(name, value)
	}
	// A provider that ignores contexts must not get as far as the machine's own engine.
	config := putFile(t, dir+"/config.json", `{"currentContext": "removed"}`)
	_, err := docker.New(docker.Options{})
	expectError(t, err, client.ErrConfig, `"removed"`, "docker context use")
	check(t, os.Remove(config))
	return dir
}

// Each engine here is a socket that does not exist, so the error tells which one was chosen.
func TestWhichEngineIsChosen(t *testing.T) {
	dir := ownDockerConfig(t)
	socket := func(name string) string { return "unix://" + filepath.Join(dir, name) }
	for _, name := range []string{"current", "other"} {
		meta := fmt.Sprintf("%s/contexts/meta/%x/meta.json", dir, sha256.Sum256([]byte(name)))
		putFile(t, meta, fmt.Sprintf(`{"Name":%q,"Metadata":{},"Endpoints":{"docker":{"Host":%q,"SkipTLSVerify":false}}}`, name, socket(name)))
	}
	putFile(t, dir+"/config.json", `{"currentContext": `)
	_, err := docker.New(docker.Options{})
	expectError(t, err, client.ErrConfig, "config.json")

	expectEngine := func(options docker.Options, name string) {
		t.Helper()
		_, err := must(docker.New(options)).Connect(t.Context(), "0123456789abcdef")
		expectError(t, err, client.ErrProvider, socket(name))
	}
	putFile(t, dir+"/config.json", "\ufeff{\r\n\t\"auths\": {},\r\n\t\"currentContext\": \"current\"\r\n}\r\n")
	expectEngine(docker.Options{}, "current")
	t.Setenv("DOCKER_CONTEXT", "other")
	expectEngine(docker.Options{}, "other")
	t.Setenv("DOCKER_HOST", socket("variable"))
	expectEngine(docker.Options{}, "variable")
	expectEngine(docker.Options{Host: socket("option")}, "option")
}

// useContext has the docker command make a context and choose it.
func useContext(t *testing.T, endpoint string) {
	command := testbed.Need(t, "docker")
	for _, args := range [][]string{{"create", "made", "--docker", endpoint}, {"use", "made"}} {
		if output, err := exec.Command(command, append([]string{"context"}, args...)...).CombinedOutput(); err != nil {
			t.Fatalf("docker context %s: %v\n%s", args[0], err, output)
		}
	}
}

func TestAContextWithTLS(t *testing.T) {
	dir := ownDockerConfig(t)
	engine := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Api-Version", "1.41")
		fmt.Fprint(w, "[]")
	}))
	engine.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	engine.StartTLS()
	defer engine.Close()
	certificate := putFile(t, dir+"/c.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: engine.Certificate().Raw})))
	der := must(x509.MarshalPKCS8PrivateKey(engine.TLS.Certificates[0].PrivateKey))
	key := putFile(t, dir+"/k.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	useContext(t, fmt.Sprintf("host=tcp://%s,ca=%s,cert=%[2]s,key=%s", engine.Listener.Addr(), certificate, key))

	_, err := must(docker.New(docker.Options{})).Connect(t.Context(), "0123456789abcdef")
	expectError(t, err, client.ErrSandboxNotFound)
}

// In place of ssh there is a script that runs the remote command here.
func TestAContextOverSSH(t *testing.T) {
	image, host := testbed.Image(t, testbed.DockerImageEnv), os.Getenv("DOCKER_HOST")
	dir := ownDockerConfig(t)
	useContext(t, "host=ssh://me@engine.invalid")
	putFile(t, dir+"/bin/ssh", "#!/bin/sh\nwhile [ \"$1\" != engine.invalid ]; do shift; done\nshift\n"+
		"echo used > "+dir+"/used\nexport DOCKER_HOST="+host+"\neval exec \"$*\"\n")
	t.Setenv("PATH", dir+"/bin:"+os.Getenv("PATH"))

	sb, err := must(client.New(client.Options{Provider: must(docker.New(docker.Options{}))})).Create(t.Context(), client.Spec{Image: image})
	check(t, err)
	defer sb.Kill(t.Context())
	expectOutput(t, sb, "cat", "ok", client.WithStdin(strings.NewReader("ok")))
	must(os.Stat(dir + "/used"))
}
