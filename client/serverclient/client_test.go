package serverclient_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/serverclient"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

const token = "test-token"

func TestMain(m *testing.M) { testbed.Main(m) }

var check = testbed.Check

func connect(t testing.TB, baseURL string, options serverclient.Options) *serverclient.Client {
	t.Helper()
	c, err := serverclient.New(baseURL, options)
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// serve starts abx-server and returns its URL.
func serve(t testing.TB) string {
	cmd := exec.Command(os.Getenv("ABX_SERVER_BINARY"), "--host", "127.0.0.1", "--port", "0", "--pty-port", "-1", "--base-dir", t.TempDir())
	cmd.Env = append(os.Environ(), "ABX_SERVER_TOKEN="+token)
	log, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	})
	line, _ := bufio.NewReader(log).ReadString('\n')
	address := regexp.MustCompile(`listening address=(\S+)`).FindStringSubmatch(line)
	if address == nil {
		t.Fatalf("the server says %q", line)
	}
	return "http://" + address[1]
}

// behindGateway returns a client that reaches a real server through a gateway on
// a unix socket, which wants a prefix and a signature and strips Authorization.
func behindGateway(t *testing.T) *serverclient.Client {
	target, err := url.Parse(serve(t))
	check(t, err)
	proxy := http.StripPrefix("/box/7", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		r.Out.Header.Del("Authorization")
	}})
	gateway := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.RawQuery, "sig=a%2fb+c&on") || r.Header.Get("X-Route") != "7" {
			t.Errorf("the gateway got %s with %v", r.URL, r.Header)
		}
		testbed.Steady(proxy).ServeHTTP(w, r)
	}))
	socket := filepath.Join(t.TempDir(), "s")
	gateway.Listener.Close()
	gateway.Listener, err = net.Listen("unix", socket)
	check(t, err)
	gateway.Start()
	t.Cleanup(gateway.Close)
	return connect(t, "http://gateway/box/7/?sig=a%2fb+c&on", serverclient.Options{
		Token: token, GatewayHeaders: map[string]string{"X-Route": "7"}, Timeout: serverclient.MaxTimeout,
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}},
	})
}

func TestEveryEndpointHasAMethodThatReachesIt(t *testing.T) {
	c := behindGateway(t)
	capabilities, err := c.Capabilities(t.Context(), nil)
	check(t, err)
	for _, endpoint := range contract.Endpoints() {
		if endpoint.Method == "WS" {
			continue
		}
		err := callBlindly(t, c, endpoint.ID)
		if refusal := contract.AsError(err); endpoint.Group == contract.GroupAgents && (err == nil || !strings.Contains(refusal.Message, string(endpoint.ID)+" is turned off")) {
			t.Errorf("the method of %s reached another endpoint: %v", endpoint.ID, err)
		}
		allowed := capabilities.GetEndpoints()[string(endpoint.ID)].GetAllowed()
		if errors.Is(err, contract.ErrEndpointDisabled) == allowed || errors.Is(err, contract.ErrRouteNotFound) || errors.Is(err, contract.ErrProtocol) || errors.Is(err, contract.ErrConnection) {
			t.Errorf("%s gave %v", endpoint.ID, err)
		}
	}
}

// callBlindly calls an endpoint's method with an empty request, and "x" for each id.
func callBlindly(t *testing.T, c *serverclient.Client, id contract.EndpointID) (err error) {
	method, arguments := methodFor(c, id), []reflect.Value{reflect.ValueOf(t.Context())}
	for i := 1; i < method.Type().NumIn(); i++ {
		argument := reflect.Zero(method.Type().In(i))
		switch argument.Kind() {
		case reflect.String:
			argument = reflect.ValueOf("x")
		case reflect.Pointer:
			argument = reflect.New(argument.Type().Elem())
			for _, name := range []string{"Id", "Name"} {
				if field := argument.Elem().FieldByName(name); field.Kind() == reflect.String {
					field.SetString("x")
				}
			}
		}
		arguments = append(arguments, argument)
	}
	results := method.Call(arguments)
	last := results[len(results)-1]
	if last.Kind() == reflect.Func {
		for _, failure := range last.Seq2() {
			err, _ = failure.Interface().(error)
		}
		return err
	}
	err, _ = last.Interface().(error)
	return err
}

func methodFor(c *serverclient.Client, id contract.EndpointID) reflect.Value {
	for method, value := range reflect.ValueOf(c).Methods() {
		if strings.EqualFold(method.Name, strings.ReplaceAll(string(id), "_", "")) {
			return value
		}
	}
	panic("no method for " + id)
}

func TestCommands(t *testing.T) {
	c, ctx := behindGateway(t), t.Context()
	reply, err := c.Shell(ctx, &abxv1.ShellRequest{Command: `printf 'a\377\r\n'`})
	if err != nil || string(reply.GetStdout()) != "a\xff\r\n" || !c.Healthy(ctx) {
		t.Errorf("Shell gave %v, %v", reply, err)
	}
	var lines, code int32
	for event, err := range c.ShellStream(ctx, &abxv1.ShellStreamRequest{Command: "sh -c 'seq 5000; exit 3'"}) {
		check(t, err)
		lines, code = lines+1, event.GetExit().GetExitCode()
	}
	if lines != 5001 || code != 3 {
		t.Errorf("%d events ended with %d", lines, code)
	}
	for _, err := range c.ShellStream(ctx, &abxv1.ShellStreamRequest{Command: "yes"}) {
		check(t, err)
		break
	}
	testbed.Eventually(t, "leaving the loop ends the command", func() bool {
		running, err := c.ProcessList(ctx, nil)
		return err == nil && len(running.GetProcesses()) == 0
	})
	for name, want := range map[string]error{"nope": contract.ErrCommandNotFound, "a/b": contract.ErrInvalidArgument, "..": contract.ErrInvalidArgument} {
		if err := c.Call(ctx, name, nil, nil); !errors.Is(err, want) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestFiles(t *testing.T) {
	c, ctx := behindGateway(t), t.Context()
	content := make([]byte, 1<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	upload, download := &abxv1.FilesUploadStreamRequest{Path: "a b&c=+%.bin"}, &abxv1.FilesDownloadStreamRequest{Path: "a b&c=+%.bin"}
	_, err := c.FilesUploadStream(ctx, upload, iotest.HalfReader(bytes.NewReader(content)))
	check(t, err)
	broken := errors.New("the source failed")
	if _, err := c.FilesUploadStream(ctx, upload, io.MultiReader(strings.NewReader("new"), iotest.ErrReader(broken))); !errors.Is(err, broken) {
		t.Errorf("a failing source gave %v", err)
	}

	var streamed bytes.Buffer
	reply, err := c.FilesDownloadStream(ctx, download, &streamed)
	if err != nil || !bytes.Equal(streamed.Bytes(), content) || reply.GetBytes() != int64(len(content)) {
		t.Errorf("%d bytes came back: %v, %v", streamed.Len(), reply, err)
	}
	if reply, err := c.FilesDownloadStream(ctx, download, nil); err != nil || !bytes.Equal(reply.GetContent(), content) {
		t.Errorf("the reply has %d bytes: %v", len(reply.GetContent()), err)
	}
	if _, err := c.FilesDownloadStream(ctx, download, fullDisk{}); !errors.Is(err, contract.ErrDiskFull) {
		t.Errorf("a failing writer gave %v", err)
	}
	if _, err := c.Download(ctx, &abxv1.DownloadRequest{Path: "none"}, nil); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
}

func readUntil(t *testing.T, terminal io.Reader, text string) {
	t.Helper()
	var output []byte
	for one := make([]byte, 1); !bytes.HasSuffix(output, []byte(text)); output = append(output, one...) {
		if _, err := io.ReadFull(terminal, one); err != nil {
			t.Fatalf("%v after %q", err, output)
		}
	}
}

func TestTerminal(t *testing.T) {
	c, ctx := behindGateway(t), t.Context()
	if _, err := c.Terminal(ctx, "none"); !errors.Is(err, contract.ErrTerminalNotFound) {
		t.Errorf("an unknown terminal gave %v", err)
	}
	session, err := c.PtyCreateSession(ctx, &abxv1.PtyCreateSessionRequest{Shell: new("/bin/sh"), Env: map[string]string{"PS1": ""}})
	check(t, err)
	terminal, err := c.Terminal(ctx, session.GetSessionId())
	check(t, err)
	check(t, terminal.Resize(120, 40))
	_, err = io.WriteString(terminal, "stty size; printf '\\377-exact'; read line; exit 5\n")
	check(t, err)
	readUntil(t, terminal, "40 120\r\n")
	check(t, terminal.Close())

	terminal, err = c.TerminalAt(ctx, session.GetSessionId(), terminal.Offset())
	check(t, err)
	defer terminal.Close()
	rest := make([]byte, 7)
	if _, err := io.ReadFull(terminal, rest); err != nil || string(rest) != "\xff-exact" {
		t.Errorf("it resumed with %q, %v", rest, err)
	}
	if terminal.Resize(0, 1) == nil || terminal.Signal("SIGWHAT") == nil {
		t.Error("a bad size or signal was sent")
	}
	check(t, terminal.Signal("SIGKILL"))
	_, err = io.Copy(io.Discard, terminal)
	if code, known := terminal.ExitCode(); err != nil || code != -9 || !known {
		t.Errorf("it ended with %d, %v", code, err)
	}
}

func TestInputJustBeforeCloseArrives(t *testing.T) {
	c, ctx := behindGateway(t), t.Context()
	session, err := c.PtyCreateSession(ctx, &abxv1.PtyCreateSessionRequest{Shell: new("/bin/sh")})
	check(t, err)
	for _, key := range "touch typed\n" {
		terminal, err := c.Terminal(ctx, session.GetSessionId())
		check(t, err)
		_, err = io.WriteString(terminal, string(key))
		check(t, errors.Join(err, terminal.Close()))
	}
	testbed.Eventually(t, "the line runs", func() bool {
		stat, _ := c.FilesStat(ctx, &abxv1.FilesStatRequest{Path: "typed"})
		return stat.GetExists()
	})
}
