package e2bapi_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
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

var check, expectError = testbed.Check, testbed.ExpectError

// vendor is whose control plane a fake stands in for.
type vendor string

const (
	// E2B follows spec/openapi.yml and the handlers of github.com/e2b-dev/infra.
	currentE2B vendor = "e2b"
	// An older E2B has no create, connect or listing under /v2.
	olderE2B vendor = "older e2b"
	// Alibaba Cloud follows the records of real runs in github.com/Alibaba-Agent-Sandbox/python-sdk.
	alibaba vendor = "alicloud"
)

const (
	alibabaLag  = 2 * time.Second
	maxLifetime = time.Hour
)

// fault is what becomes of one create.
type fault struct {
	status int // 0 cuts the connection
	// makes says that the sandbox is made all the same, and late that this happens only during the next create.
	makes, late bool
	retryAfter  string
}

type object = map[string]any

// box is a sandbox of a fake cloud.
type box struct {
	id, state    string
	metadata     map[string]string
	started, end time.Time
	hidden, busy bool
	secured      bool
	// extras are the GPU and the volumes that it was asked to have.
	extras string
}

// cloud is a fake control plane, which fails the test on a request that its vendor does not document.
type cloud struct {
	*testing.T
	vendor vendor
	url    string

	mu sync.Mutex
	// reply is laid over each sandbox's description.
	reply object
	// noRoute is an older E2B's answer to a route that it lacks.
	noRoute object
	boxes   []*box
	serial  int
	faults  []fault
}

func eachCloud(t *testing.T, test func(*cloud, *client.Client), vendors ...vendor) {
	t.Parallel()
	if vendors == nil {
		vendors = []vendor{currentE2B, olderE2B, alibaba}
	}
	for _, v := range vendors {
		t.Run(string(v), func(t *testing.T) {
			t.Parallel()
			c := newCloud(t, v)
			test(c, c.client("key"))
		})
	}
}

func newCloud(t *testing.T, v vendor) *cloud {
	c := &cloud{T: t, vendor: v, noRoute: refusal(404, "validation error: no matching operation was found")}
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

func (c *cloud) provider(key string) provider.Provider {
	if c.vendor == alibaba {
		return must(alicloud.New(alicloud.Options{APIKey: key, BaseURL: c.url, Domain: "cloud.test"}))
	}
	return must(e2b.New(e2b.Options{APIKey: key, BaseURL: c.url, Domain: "cloud.test"}))
}

func (c *cloud) client(key string) *client.Client {
	return must(client.New(client.Options{Provider: c.provider(key)}))
}

// with runs change while no request is being served.
func (c *cloud) with(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func (c *cloud) fail(faults ...fault) { c.with(func() { c.faults = faults }) }

// expectSandboxes counts what the cloud has, whether or not its listing shows it yet.
func (c *cloud) expectSandboxes(want int) {
	c.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.boxes) != want {
		c.Errorf("the cloud has %d sandboxes, want %d", len(c.boxes), want)
	}
}

func refusal(status int, message string) object { return object{"code": status, "message": message} }

func (c *cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	status, body := c.serve(w.Header(), r)
	if failure, ok := body.(object); ok && status == 0 {
		status = failure["code"].(int)
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

// serve returns a status and a body, or 0 and a refusal.
func (c *cloud) serve(header http.Header, r *http.Request) (int, any) {
	key := r.Header.Get("X-API-KEY")
	if c.vendor == alibaba {
		key = strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	}
	path, versioned := strings.CutPrefix(r.URL.Path, "/v2")
	switch {
	case path == "/health":
		return 204, nil
	case key == "banned":
		return 0, refusal(403, "team is banned")
	case key != "key":
		return 0, refusal(401, "bad key")
	case versioned && c.vendor == olderE2B:
		return 0, c.noRoute
	case versioned && c.vendor == alibaba:
		c.Errorf("undocumented: %s", r.URL)
		return 0, refusal(404, "not found")
	case path == "/sandboxes" && r.Method == http.MethodPost:
		return c.create(header, r, versioned)
	case path == "/sandboxes":
		return c.list(header, r.URL.Query(), versioned)
	}
	id, call, _ := strings.Cut(strings.TrimPrefix(path, "/sandboxes/"), "/")
	i := slices.IndexFunc(c.boxes, func(b *box) bool { return b.id == id })
	switch {
	case i >= 0:
		return c.call(r, i, call)
	case c.vendor == currentE2B && strings.Contains(id, "-"):
		return 0, refusal(400, "Invalid sandbox ID")
	}
	return 0, refusal(404, "not found")
}

func (c *cloud) call(r *http.Request, i int, call string) (int, any) {
	var body struct {
		Timeout int32
		Memory  bool
		DenyOut []string
	}
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil && call != "" {
		return 0, refusal(400, err.Error())
	}
	b := c.boxes[i]
	end := time.Now().Add(time.Duration(body.Timeout) * time.Second)
	switch route := r.Method + " " + call; {
	case route == "GET ":
		return 200, c.describe(b)
	case route == "DELETE ":
		c.boxes = slices.Delete(c.boxes, i, i+1)
	case route == "POST timeout" && b.state == "paused":
		return 0, refusal(404, "not found")
	case route == "POST timeout":
		b.end = slices.MinFunc([]time.Time{end, b.started.Add(maxLifetime)}, time.Time.Compare)
	case route == "POST pause" && (b.busy || b.state == "paused"):
		return 0, refusal(409, "cannot be paused in this state")
	case route == "POST pause" && body.Memory:
		b.state, b.end = "paused", time.Now()
	case route == "POST connect" && c.vendor == olderE2B:
		return 0, c.noRoute
	case route == "POST connect", route == "POST resume" && b.state == "paused":
		b.state = "running"
		b.end = slices.MaxFunc([]time.Time{end, b.end}, time.Time.Compare)
		return 201, c.describe(b)
	case route == "PUT network" && c.vendor != alibaba:
		if failure := checkDenied(body.DenyOut); failure != nil {
			return 0, failure
		}
	default:
		c.Errorf("undocumented: %s %s %+v", r.Method, r.URL, body)
		return 0, refusal(500, "undocumented")
	}
	return 204, nil
}

func checkDenied(entries []string) object {
	for _, entry := range entries {
		address, _, _ := strings.Cut(entry, "/")
		if _, err := netip.ParseAddr(address); err != nil {
			return refusal(400, "invalid denied CIDR "+entry)
		}
	}
	return nil
}

func (c *cloud) describe(b *box) object {
	description := object{
		"sandboxID": b.id, "templateID": "base", "state": b.state, "startedAt": b.started, "endAt": b.end, "metadata": b.metadata,
	}
	if b.secured {
		description["envdAccessToken"] = "token"
	}
	maps.Copy(description, c.reply)
	return description
}

func (c *cloud) create(header http.Header, r *http.Request, versioned bool) (int, any) {
	var body struct {
		TemplateID        string
		Timeout           int32
		AutoPause, Secure bool
		Metadata, EnvVars map[string]string
		Internet          *bool `json:"allow_internet_access"`
		Network           *struct{ AllowOut, DenyOut []string }
		GPU               string
		VolumeMounts      []struct{ Name, Path string }
	}
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&body)
	onlyE2Bs := body.Secure || body.Internet != nil || body.Network != nil
	if err != nil || body.Metadata == nil || body.EnvVars == nil || onlyE2Bs && c.vendor == alibaba || body.GPU != "" && c.vendor != alibaba {
		c.Errorf("create sent %+v: %v", body, err)
		return 0, refusal(400, "undocumented")
	}
	switch {
	case body.TemplateID == "missing":
		return 0, refusal(404, "template not found")
	case body.TemplateID == "private":
		return 0, refusal(403, "you don't have access to template 'private'")
	case body.Network != nil && checkDenied(body.Network.DenyOut) != nil:
		return 0, checkDenied(body.Network.DenyOut)
	}

	outcome := fault{status: 201, makes: true}
	if len(c.faults) > 0 {
		outcome, c.faults = c.faults[0], c.faults[1:]
	}
	for _, b := range c.boxes {
		b.hidden = false
	}
	c.serial++
	b := &box{
		id: fmt.Sprint("box", c.serial), state: "running", metadata: body.Metadata, hidden: outcome.late,
		started: time.Now(), end: time.Now().Add(time.Duration(body.Timeout) * time.Second),
		secured: versioned || body.Secure || c.vendor == alibaba, extras: fmt.Sprint(body.GPU, body.VolumeMounts),
	}
	if c.vendor == alibaba {
		b.id = fmt.Sprintf("sbx-5a830a48-0b3a-44f9-9a74-%012x", c.serial)
		maps.Copy(b.metadata, map[string]string{"fcSessionDetails": "a", "fcSessionID": "b", "functionName": "c", "instanceID": "d"})
	}
	if outcome.makes {
		c.boxes = append(c.boxes, b)
	}
	switch outcome.status {
	case 0:
		panic(http.ErrAbortHandler)
	case 201:
		made := c.describe(b)
		for _, absent := range []string{"state", "startedAt", "endAt", "metadata"} {
			delete(made, absent)
		}
		return 201, made
	}
	header.Set("Retry-After", outcome.retryAfter)
	return 0, refusal(outcome.status, "refused")
}

func (c *cloud) list(header http.Header, query url.Values, versioned bool) (int, any) {
	known, cursor := []string{"metadata"}, ""
	if c.vendor == alibaba {
		known, cursor = []string{"limit", "offset"}, "offset"
	} else if versioned {
		known, cursor = []string{"limit", "nextToken", "metadata"}, "nextToken"
	}
	for name := range query {
		if !slices.Contains(known, name) {
			c.Errorf("list sent %v", query)
		}
	}
	key, value, ok := parseFilter(query.Get("metadata"))
	if !ok {
		return 0, refusal(400, "invalid key value pair in query")
	}
	page := []object{}
	for _, b := range slices.Backward(c.boxes) { // newest first
		lags := c.vendor == alibaba && time.Since(b.started) < alibabaLag
		if !lags && !b.hidden && b.metadata[key] == value {
			page = append(page, c.describe(b))
		}
	}
	if cursor == "" {
		return 200, page
	}
	from, _ := strconv.Atoi(query.Get(cursor))
	limit := must(strconv.Atoi(query.Get("limit")))
	if from+limit < len(page) && versioned {
		header.Set("X-Next-Token", strconv.Itoa(from+limit))
	}
	return 200, page[min(from, len(page)):min(from+limit, len(page))]
}

// parseFilter reads one pair as E2B does: it unescapes the whole, splits it, and unescapes each part as a query's.
func parseFilter(filter string) (key, value string, ok bool) {
	if filter == "" {
		return "", "", true
	}
	pair := must(url.QueryUnescape(filter))
	if strings.Count(pair, "=") != 1 || strings.Contains(pair, "&") {
		return "", "", false
	}
	key, value, _ = strings.Cut(pair, "=")
	return must(url.QueryUnescape(key)), must(url.QueryUnescape(value)), true
}
