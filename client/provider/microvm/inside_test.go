//go:build linux && amd64

package microvm_test

import (
	"archive/tar"
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/agent-sandbox-go/abx/client"
	_ "github.com/agent-sandbox-go/abx/client/image"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// outside is an address of the host's loopback that a sandbox does not take for its own.
const outside = "127.0.0.2"

func serve(t *testing.T, address string, certificate *tls.Certificate, handler http.HandlerFunc) *httptest.Server {
	listener, err := net.Listen("tcp", address+":0")
	check(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	if certificate == nil {
		server.Start()
	} else {
		server.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate}}
		server.StartTLS()
	}
	t.Cleanup(server.Close)
	return server
}

func greet(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }

func TestRootIsReal(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	sb.refuses("touch /etc/mine", "Permission denied")
	sb.expect(`sudo sh -c 'mount -t tmpfs none /mnt; touch /mnt/f; chown 33:44 /mnt/f'; stat -c %u:%g /mnt/f; ls /sys/class/net`, "33:44\nlo")
	// The kernel loads its modules as they are needed.
	sb.expect(`truncate -s 1M disk; losetup -f disk; exec 3<>/dev/fuse; grep -cE '^(loop|fuse) ' /proc/modules`, "2", asRoot)
	sb.expect(`mv /usr/lib/python3* /opt/ && kill -KILL 1 && echo alive`, "alive", asRoot)
}

// It runs alone, since the supervisors take the roots that they trust from the environment.
func TestEgressGoesOnInAFork(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.ParseIP(outside)}}
	template.Subject.CommonName = "test"
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	roots := filepath.Join(t.TempDir(), "roots.pem")
	check(t, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644))
	t.Setenv("SSL_CERT_FILE", roots)

	value := "sk-" + rand.Text()
	api := serve(t, outside, &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization") == value)
	})
	onHost := serve(t, "127.0.0.1", nil, greet)
	port := onHost.Listener.Addr().(*net.TCPAddr).Port
	source := create(t, client.Spec{
		Secrets: []client.Secret{{Name: "KEY", Value: value, Hosts: []string{outside}}},
		Network: client.Network{Allow: []string{outside}, HostPorts: []int{port}},
	})
	// A program reads the authority once. This copy of it stands for that program's.
	source.run("cp $SSL_CERT_FILE trusted.pem")
	fork := source.fork(1)[0]
	for _, sb := range []box{source, fork} {
		for _, way := range []string{"", "--noproxy '*'"} {
			sb.expect(`curl -sS --cacert trusted.pem -H "Authorization: $KEY" `+way+" "+api.URL, "true")
		}
		sb.expect("curl -sS "+onHost.URL, "hello")
	}
	fork.refuses("curl -sS --noproxy '*' http://unlisted.test", "resolve host")
	if !strings.Contains(fork.record(), "unlisted.test") {
		t.Error("the refusal is not on record")
	}
	memory, err := os.ReadFile(fmt.Sprintf("/proc/%d/fd/0", qemusIn(fork.dir())[0]))
	check(t, err)
	if bytes.Contains(memory, []byte(value)) {
		t.Error("the secret is in the guest's memory")
	}

	// Rules that change during a pause hold after it.
	check(t, fork.Pause(t.Context()))
	check(t, fork.SetNetwork(t.Context(), client.Network{Off: true}))
	check(t, fork.Resume(t.Context()))
	fork.refuses("curl -sS "+onHost.URL, "connect")
	fork.refuses("curl -sS --noproxy '*' "+api.URL, "connect")
}

// publish puts an image of these layers in a registry of the test's own.
func publish(t testing.TB, config v1.Config, layers ...[]byte) string {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0)), registry.WithBlobHandler(registry.NewDiskBlobHandler(t.TempDir()))))
	t.Cleanup(server.Close)
	built, err := mutate.Config(empty.Image, config)
	check(t, err)
	for _, layer := range layers {
		built, err = mutate.AppendLayers(built, static.NewLayer(layer, types.OCIUncompressedLayer))
		check(t, err)
	}
	tag, err := name.NewTag(server.Listener.Addr().String() + "/test:1")
	check(t, err)
	check(t, remote.Write(tag, built))
	return tag.String()
}

func layerOf(t *testing.T, files map[*tar.Header][]byte) []byte {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for header, content := range files {
		header.Size = int64(len(content))
		check(t, archive.WriteHeader(header))
		_, err := archive.Write(content)
		check(t, err)
	}
	check(t, archive.Close())
	return layer.Bytes()
}

func TestDockerRunsInside(t *testing.T) {
	if os.Getenv(acceleratorEnv) == "emulate" && os.Getenv("ABX_TEST_SOAK") == "" {
		t.Skip("under emulation it takes minutes, so make soak runs it")
	}
	t.Parallel()
	needMachines(t)
	if os.Getenv(dockerRootEnv) == "" {
		testbed.Missing(t, "this test needs a Debian root with Docker in %s", dockerRootEnv)
	}
	debian, err := os.ReadFile(os.Getenv(dockerRootEnv))
	check(t, err)
	busybox, err := os.ReadFile(testbed.Need(t, "busybox"))
	check(t, err)
	image := publish(t, v1.Config{Env: []string{"FROM=image"}, WorkingDir: "/app"}, debian, layerOf(t, map[*tar.Header][]byte{
		{Name: "made/bin/busybox", Mode: 0o755}:            busybox,
		{Name: "owned", Mode: 0o4750, Uid: 70000, Gid: 33}: nil,
	}))
	sb := create(t, client.Spec{Image: image, User: "root", Network: client.Network{Allow: []string{outside}}})
	sb.expect(`echo $FROM $PWD; stat -c '%u:%g %a' /owned /etc/shadow /tmp`, "image /app\n70000:33 4750\n0:42 640\n0:0 1777")

	// dockerd gives a containerd that it starts itself 15 seconds, which an emulated machine on a
	// busy host can exceed. One that is already up has no such limit.
	sb.run(`containerd >/tmp/log 2>&1 &
		until ctr version >/dev/null 2>&1; do kill -0 $! || { cat /tmp/log; exit 1; }; sleep 1; done
		dockerd --containerd /run/containerd/containerd.sock >/tmp/log 2>&1 &
		until docker info >/dev/null 2>&1; do kill -0 $! || { cat /tmp/log; exit 1; }; sleep 1; done
		tar -C /made -c . | docker import - made:here`)
	sb.expect(`docker run --rm made:here /bin/busybox sh -c 'echo $$ from a container; /bin/busybox nc 192.0.2.1 80 2>&1 | /bin/busybox grep -o refused'
		docker info -f {{.Driver}}`, "1 from a container\nrefused\noverlay2")
	if !strings.Contains(sb.record(), "192.0.2.1") {
		t.Error("egress has not judged the container's connection")
	}
}
