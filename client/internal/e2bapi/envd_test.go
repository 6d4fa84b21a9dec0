package e2bapi_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

// TestStockEnvd works on a real envd of E2B's, whose URL ABX_TEST_ENVD gives. It needs the account "user".
func TestStockEnvd(t *testing.T) {
	envd := os.Getenv("ABX_TEST_ENVD")
	if envd == "" {
		t.Skip("ABX_TEST_ENVD names no envd")
	}
	for name, version := range map[string]string{"e2b": "0.6.13", "alicloud": "0.6.13", "alicloud before 0.6": "0.5.2"} {
		t.Run(name, func(t *testing.T) {
			c, address := newCloud(t, alibaba), envd
			if name == "e2b" {
				c = newCloud(t, currentE2B)
			}
			if version < "0.6" {
				translator := httptest.NewServer(olderEnvd(t, httputil.NewSingleHostReverseProxy(must(url.Parse(envd)))))
				defer translator.Close()
				address = translator.URL
			}
			c.reply = map[string]any{"envdUrl": address, "envdVersion": version}
			work(t, must(c.client("key").Create(t.Context(), client.Spec{})))
		})
	}
}

// olderEnvd demands the first generation's requests, and passes them on in the second's form.
func olderEnvd(t *testing.T, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/files" {
			body := must(io.ReadAll(r.Body))
			if r.Header.Get("Content-Type") != "application/connect+json" || !json.Valid(body) || r.Header.Get("Authorization") != "Basic dXNlcjo=" {
				t.Errorf("%s: %v %q", r.URL.Path, r.Header, body)
			}
			if strings.HasSuffix(r.URL.Path, "/Start") {
				body = append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...)
			} else {
				r.Header.Set("Content-Type", "application/json")
			}
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		}
		next.ServeHTTP(w, r)
	})
}

// recordedEnvd answers as Alibaba Cloud's envd 0.5.2 and its gateway have been recorded to.
func recordedEnvd() http.Handler {
	var usedConnections sync.Map
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, used := usedConnections.LoadOrStore(r.RemoteAddr, true)
		body := string(must(io.ReadAll(r.Body)))
		w.Header().Set("Content-Type", "application/connect+json")
		switch {
		case r.Header.Get("X-Access-Token") != "token":
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprint(w, `{"Code":"AccessDenied","Message":"access denied: X-Access-Token header is required"}`)
		case r.URL.Path == "/files":
			w.WriteHeader(http.StatusCreated)
			fmt.Fprint(w, `[{"name":"f","path":"/tmp/f","type":1}]`)
		case !strings.HasSuffix(r.URL.Path, "/Start"):
			fmt.Fprint(w, `{"entry": {"name": "d", "type": 2, "size": "7"}}`)
		case used:
			http.Error(w, "a stream on a used connection", http.StatusInternalServerError)
		case strings.Contains(body, "/bin/bash"):
			http.Error(w, "fork/exec /bin/bash: no such file or directory", http.StatusInternalServerError)
		case strings.Contains(body, "playwright"):
			http.Error(w, `exec: "playwright": executable file not found in $PATH`, http.StatusInternalServerError)
		case strings.Contains(body, "notes.txt"):
			http.Error(w, "fork/exec ./notes.txt: exec format error", http.StatusInternalServerError)
		default:
			for _, event := range []string{`{"start":{"pid":7}}`, `{"data":{"stdout":"aGk="}}`, `{"end":{"exited":true,"status":"exit status 3"}}`} {
				writeFrame(w, 0, `{"event":`+event+`}`)
			}
			writeFrame(w, 2, `{}`)
		}
	})
}

func writeFrame(w io.Writer, flag byte, message string) {
	header := binary.BigEndian.AppendUint32([]byte{flag}, uint32(len(message)))
	_, _ = w.Write(append(header, message...))
}

func TestFirstGenerationOfEnvd(t *testing.T) {
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(protocol, func(t *testing.T) {
			ctx, recorded := t.Context(), olderEnvd(t, recordedEnvd())
			envd := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Proto != protocol {
					t.Errorf("a request came in %s", r.Proto)
				}
				recorded.ServeHTTP(w, r)
			}))
			defer envd.Close()
			if protocol == "HTTP/2.0" {
				startTrusted(t, envd)
			} else {
				envd.Start()
			}
			c := newCloud(t, alibaba)
			c.reply = object{"envdVersion": "0.5.2", "envdUrl": envd.URL}
			sb := must(c.client("key").Create(ctx, client.Spec{}))

			for range 2 {
				if info := must(sb.Files().Stat(ctx, "d")); !info.IsDir() {
					t.Errorf("got %v", info)
				}
				// There is no bash, so the line goes to sh.
				if result, err := sb.Shell(ctx, "x"); err != nil || string(result.Stdout) != "hi" || result.ExitCode != 3 {
					t.Errorf("got %+v: %v", result, err)
				}
			}
			check(t, sb.Files().Write(ctx, "/tmp/f", strings.NewReader("x")))
			expectError(t, sb.Command(ctx, "playwright").Run(), contract.ErrProgramNotFound, "playwright")
			expectError(t, sb.Command(ctx, "./notes.txt").Run(), contract.ErrServer, "exec format error")

			c.with(func() { c.reply["envdAccessToken"] = "" })
			stranger := must(c.client("key").Connect(ctx, sb.ID()))
			expectError(t, stranger.Command(ctx, "true").Run(), contract.ErrUnauthorized, "X-Access-Token")
		})
	}
}

// startTrusted serves HTTP/2 under a certificate that this process trusts.
func startTrusted(t *testing.T, server *httptest.Server) {
	if runtime.GOOS != "linux" {
		t.Skip("only on Linux does Go take its roots from SSL_CERT_FILE")
	}
	server.EnableHTTP2 = true
	server.StartTLS()
	roots := filepath.Join(t.TempDir(), "roots.pem")
	check(t, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	t.Setenv("SSL_CERT_FILE", roots)
}

func work(t *testing.T, sb *client.Sandbox) {
	ctx, files, local := t.Context(), sb.Files(), t.TempDir()
	dir := strings.TrimSpace(string(must(sb.Command(ctx, "mktemp", "-d").Output())))
	result := must(sb.Shell(ctx, "cat; echo e >&2; exit 3", client.WithStdin(strings.NewReader("\xff\x00"))))
	if string(result.Stdout) != "\xff\x00" || string(result.Stderr) != "e\n" || result.ExitCode != 3 {
		t.Errorf("got %+v", result)
	}
	cmd := sb.Command(ctx, "sleep", "300")
	check(t, cmd.Start())
	check(t, cmd.Signal(os.Kill))
	if err := cmd.Wait(); !strings.Contains(fmt.Sprint(err), "signal 9") {
		t.Errorf("killed: %v", err)
	}
	check(t, files.Write(ctx, dir+"/a/run", strings.NewReader("x"), client.WithMode(0o750)))
	check(t, files.Mkdir(ctx, dir+"/a"))
	check(t, files.Download(ctx, dir+"/a", local))
	check(t, files.Upload(ctx, local, dir+"/b"))
	check(t, files.Move(ctx, dir+"/b", dir+"/c"))
	if mode, content := must(files.List(ctx, dir+"/c"))[0].Mode(), must(files.Read(ctx, dir+"/c/run")); mode != 0o750 || string(content) != "x" {
		t.Errorf("the copy has the mode %v and holds %q", mode, content)
	}
	if _, err := files.Open(ctx, dir+"/missing"); !errors.Is(err, fs.ErrNotExist) || files.Remove(ctx, dir) != nil {
		t.Errorf("a missing file: %v", err)
	}
}
