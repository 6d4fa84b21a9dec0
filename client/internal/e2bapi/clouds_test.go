package e2bapi_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/alicloud"
	"github.com/agent-sandbox-go/abx/client/provider/e2b"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// cloud is a fake control plane, which fails the test on a request that its vendor does not document.
type cloud struct {
	*testing.T
	alibaba bool
	url     string
	// reply is laid over each sandbox's description.
	reply map[string]any

	mu        sync.Mutex
	sandboxes []map[string]any
	// faults are used up by creates: a status, or 0 to create and lose the reply.
	faults []int
}

func eachCloud(t *testing.T, test func(*cloud, *client.Client)) {
	for _, alibaba := range []bool{false, true} {
		t.Run(map[bool]string{false: "e2b", true: "alicloud"}[alibaba], func(t *testing.T) {
			t.Parallel()
			c := newCloud(t, alibaba)
			test(c, c.client("key"))
		})
	}
}

func newCloud(t *testing.T, alibaba bool) *cloud {
	c := &cloud{T: t, alibaba: alibaba}
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

func (c *cloud) client(key string) *client.Client {
	p := must(e2b.New(e2b.Options{APIKey: key, BaseURL: c.url, Domain: "cloud.test"}))
	if c.alibaba {
		p = must(alicloud.New(alicloud.Options{APIKey: key, BaseURL: c.url, Domain: "cloud.test"}))
	}
	return must(client.New(client.Options{Provider: p}))
}

func (c *cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	answer := func(status int, body any) {
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body)
	}
	key, collection, fields := r.Header.Get("X-API-KEY"), "/v2/sandboxes", "allow_internet_access autoPause envVars metadata network templateID timeout"
	if c.alibaba {
		key, collection, fields = strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), "/sandboxes", "autoPause envVars metadata templateID timeout"
	}
	var body map[string]any
	_ = json.NewDecoder(r.Body).Decode(&body)
	id, call, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, "/v2"), "/sandboxes/"), "/")
	i := slices.IndexFunc(c.sandboxes, func(s map[string]any) bool { return s["sandboxID"] == id })
	switch route := r.Method + " " + r.URL.Path; {
	case key != "key":
		answer(401, map[string]any{"code": 401, "message": "bad key"})
	case route == "POST "+collection:
		for field := range body {
			if !slices.Contains(strings.Fields(fields), field) || body["metadata"] == nil || body["envVars"] == nil {
				c.Errorf("create sent %v", body)
			}
		}
		c.create(w, body, answer)
	case route == "GET "+collection:
		c.list(w, r.URL.Query(), answer)
	case i < 0:
		answer(404, map[string]any{"code": 404, "message": "no sandbox"})
	case route == "GET /sandboxes/"+id:
		answer(200, c.sandboxes[i])
	case route == "DELETE /sandboxes/"+id:
		c.sandboxes = slices.Delete(c.sandboxes, i, i+1)
		w.WriteHeader(204)
	case route == "POST /sandboxes/"+id+"/timeout" && body["timeout"] == 2.0:
		w.WriteHeader(204)
	case route == "POST /sandboxes/"+id+"/pause" && body["memory"] == true:
		w.WriteHeader(map[bool]int{true: 409, false: 204}[c.sandboxes[i]["state"] == "paused"])
		c.sandboxes[i]["state"] = "paused"
	case route == "POST "+collection+"/"+id+"/connect" && body["timeout"] == 300.0:
		c.sandboxes[i]["state"] = "running"
		answer(201, c.sandboxes[i])
	default:
		c.Errorf("undocumented: %s (%s) %v", route, call, body)
		w.WriteHeader(500)
	}
}

func (c *cloud) create(w http.ResponseWriter, body map[string]any, answer func(int, any)) {
	status := 201
	if len(c.faults) > 0 {
		status, c.faults = c.faults[0], c.faults[1:]
	}
	if status == 429 && len(c.faults) > 0 {
		w.Header().Set("Retry-After", "1")
	}
	if status > 201 {
		answer(status, map[string]any{"code": status, "message": "refused"})
		return
	}
	sandbox := map[string]any{"sandboxID": fmt.Sprint("box", len(c.sandboxes)), "templateID": body["templateID"], "metadata": body["metadata"], "envdAccessToken": "token"}
	maps.Copy(sandbox, c.reply)
	if c.sandboxes = append(c.sandboxes, sandbox); status == 0 {
		panic(http.ErrAbortHandler)
	}
	answer(status, sandbox)
}

func (c *cloud) list(w http.ResponseWriter, query url.Values, answer func(int, any)) {
	cursor := map[bool]string{true: "offset", false: "nextToken"}[c.alibaba]
	from, _ := strconv.Atoi(query.Get(cursor))
	for name := range query {
		if name != "limit" && name != cursor && (c.alibaba || name != "metadata") || query.Get("limit") != "100" {
			c.Errorf("list sent %v", query)
		}
	}
	page := append([]map[string]any{}, c.sandboxes[from:min(from+100, len(c.sandboxes))]...)
	if c.alibaba {
		answer(200, map[string]any{"data": page})
		return
	}
	if from+100 < len(c.sandboxes) {
		w.Header().Set("X-Next-Token", strconv.Itoa(from+100))
	}
	answer(200, page)
}

func count(c *client.Client, t *testing.T) (n int) {
	for info, err := range c.List(t.Context(), client.Filter{}) {
		if n++; err != nil || len(info.Metadata) > 1 {
			t.Fatal(info, err)
		}
	}
	return n
}

func TestLifecycle(t *testing.T) {
	eachCloud(t, func(t *cloud, c *client.Client) {
		ctx := t.Context()
		var sb *client.Sandbox
		for range 201 {
			sb = must(c.Create(ctx, client.Spec{Metadata: map[string]string{"k": "v"}}))
		}
		if err := errors.Join(sb.SetLifetime(ctx, 1_500_000_000), sb.Pause(ctx), sb.Pause(ctx)); err != nil || must(sb.Info(ctx)).State != provider.StatePaused {
			t.Error(err)
		}
		if err := errors.Join(sb.Resume(ctx), sb.Kill(ctx), sb.Kill(ctx)); err != nil || count(c, t.T) != 200 {
			t.Error(err)
		}
		if _, err := c.Connect(ctx, sb.ID()); !errors.Is(err, client.ErrSandboxNotFound) {
			t.Error(err)
		}
	})
}

func TestFailures(t *testing.T) {
	eachCloud(t, func(t *cloud, c *client.Client) {
		ctx := t.Context()
		t.faults = []int{404, 429}
		refused := func(spec client.Spec, want error) {
			if _, err := c.Create(ctx, spec); !errors.Is(err, want) || count(c, t.T) != 0 {
				t.Errorf("got %v, want %v", err, want)
			}
		}
		refused(client.Spec{}, client.ErrTemplateNotFound)
		refused(client.Spec{}, client.ErrQuotaExceeded)
		refused(client.Spec{Image: "debian"}, client.ErrFeatureNotSupported)
		refused(client.Spec{Workdir: "/srv"}, client.ErrFeatureNotSupported)
		if _, err := t.client("s3cret").Create(ctx, client.Spec{}); !errors.Is(err, client.ErrInvalidAPIKey) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("with a wrong key: %v", err)
		}
		// A rate limit, an outage, and then a create whose reply is lost.
		t.faults = []int{429, 503, 0}
		first := must(c.Create(ctx, client.Spec{RetryKey: "k y&"}))
		if again := must(c.Create(ctx, client.Spec{RetryKey: "k y&"})); again.ID() != first.ID() || count(c, t.T) != 1 {
			t.Errorf("%v and %v", first, again)
		}
	})
}

// TestStockEnvd works on a real envd of E2B's, whose URL ABX_TEST_ENVD gives. It needs the account "user".
func TestStockEnvd(t *testing.T) {
	envd := os.Getenv("ABX_TEST_ENVD")
	if envd == "" {
		t.Skip("ABX_TEST_ENVD names no envd")
	}
	for name, version := range map[string]string{"e2b": "0.6.13", "alicloud": "0.6.13", "alicloud before 0.6": "0.5.2"} {
		t.Run(name, func(t *testing.T) {
			c, address := newCloud(t, name != "e2b"), envd
			if version < "0.6" {
				address = olderEnvd(t, httputil.NewSingleHostReverseProxy(must(url.Parse(envd))))
			}
			c.reply = map[string]any{"envdUrl": address, "envdVersion": version}
			work(t, must(c.client("key").Create(t.Context(), client.Spec{})))
		})
	}
}

// olderEnvd demands the first generation's requests, and passes them on in the second's form.
func olderEnvd(t *testing.T, next http.Handler) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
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
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// TestFirstGenerationOfEnvd needs no envd: the replies are canned.
func TestFirstGenerationOfEnvd(t *testing.T) {
	c := newCloud(t, true)
	c.reply = map[string]any{"envdVersion": "0.5.2", "envdUrl": olderEnvd(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/connect+json")
		if !strings.HasSuffix(r.URL.Path, "/Start") {
			fmt.Fprint(w, `{"entry": {"name": "d", "type": 2, "size": "7"}}`)
			return
		}
		for i, frame := range []string{`{"event":{"start":{"pid":7}}}`, `{"event":{"data":{"stdout":"aGk="}}}`, `{"event":{"end":{"exited":true,"status":"exit status 3"}}}`, `{}`} {
			_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{byte(i / 3 * 2)}, uint32(len(frame))), frame...))
		}
	}))}
	sb := must(c.client("key").Create(t.Context(), client.Spec{}))
	if result, info := must(sb.Shell(t.Context(), "x")), must(sb.Files().Stat(t.Context(), "d")); string(result.Stdout) != "hi" || result.ExitCode != 3 || !info.IsDir() {
		t.Errorf("got %+v and %v", result, info)
	}
}

func work(t *testing.T, sb *client.Sandbox) {
	ctx, files, local := t.Context(), sb.Files(), t.TempDir()
	dir := strings.TrimSpace(string(must(sb.Command(ctx, "mktemp", "-d").Output())))
	result := must(sb.Shell(ctx, "cat; echo e >&2; exit 3", client.WithStdin(strings.NewReader("\xff\x00"))))
	if string(result.Stdout) != "\xff\x00" || string(result.Stderr) != "e\n" || result.ExitCode != 3 {
		t.Errorf("got %+v", result)
	}
	cmd := sb.Command(ctx, "sleep", "300")
	if err := errors.Join(cmd.Start(), cmd.Signal(os.Kill)); err != nil || !strings.Contains(fmt.Sprint(cmd.Wait()), "signal 9") {
		t.Errorf("killed: %v, %v", err, cmd.Wait())
	}
	err := errors.Join(files.Write(ctx, dir+"/a/run", strings.NewReader("x"), client.WithMode(0o750)), files.Mkdir(ctx, dir+"/a"),
		files.Download(ctx, dir+"/a", local), files.Upload(ctx, local, dir+"/b"), files.Move(ctx, dir+"/b", dir+"/c"))
	if err != nil || must(files.List(ctx, dir+"/c"))[0].Mode() != 0o750 || string(must(files.Read(ctx, dir+"/c/run"))) != "x" {
		t.Errorf("files: %v", err)
	}
	if _, err := files.Open(ctx, dir+"/missing"); !errors.Is(err, fs.ErrNotExist) || files.Remove(ctx, dir) != nil {
		t.Errorf("a missing file: %v", err)
	}
}
