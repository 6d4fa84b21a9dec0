package server_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server"
)

// token is an entry of auth.tokens whose secret is its id.
func token(id string, scopes ...string) string {
	return fmt.Sprintf(`{"id":%q,"token_sha256":"%x","scopes":["%s"]}`, id, sha256.Sum256([]byte(id)), strings.Join(scopes, `","`))
}

func TestRouting(t *testing.T) {
	s := start(t, "")
	s.want("GET /health///", "", 200, `{"status":"ok"}`)
	for _, request := range []string{
		"POST /health", "OPTIONS /health", "PATCH /env", "GET /", "GET //health", "GET /x/../health", "POST /commands/a/b",
		"GET /process/1/2", "POST /process//signal", "GET /pty",
	} {
		if reply := s.want(request, "", 404, `{"type":"ValueError"}`); reply["code"] != nil {
			t.Errorf("%s has the code %v", request, reply["code"])
		}
	}
	s.want("GET /process/list", "", 200, `{"processes":[]}`)
	s.want("GET /process/abc", "", 400, `{"type":"ValueError"}`)
	s.want("GET /files/stat?path=a&path=b", "", 400, `{"code":"duplicate_parameter","endpoint":"files_stat"}`)
	s.want("GET /files/stat?path=", "", 400, `{"type":"ValueError"}`)
	s.want("POST /shell", `{"command"`, 400, `{"type":"ValueError"}`)
	if !strings.Contains(s.audit.String(), `"status":400,"code":"bad_body"`) {
		t.Errorf("the audit log has %s", s.audit)
	}
	s.with("Content-Encoding", "gzip").want("POST /shell", `{}`, 400, `{"code":"unsupported_encoding"}`)
}

func TestRequestLimit(t *testing.T) {
	s := start(t, `{"defaults": {"limits": {"max_request_bytes": 64}}}`)
	body := `{"path":"a","content_base64":"` + strings.Repeat("AAAA", 20) + `"}`
	for _, request := range []string{"POST /files/mkdir", "POST /upload"} {
		s.want(request, body, 413, `{"code":"payload_too_large","limit":64}`)
		chunked := s.send(request, io.MultiReader(strings.NewReader(body)))
		if chunked.Body.Close(); chunked.StatusCode != 413 || s.read("a") != "missing" {
			t.Errorf("%s in chunks gave %s", request, chunked.Status)
		}
	}
}

func TestAdmission(t *testing.T) {
	s := start(t, `{"auth": {"tokens": [`+token("admin", "*")+`,`+token("reader", "files:read")+`]},
		"endpoints": {"ports": {"limits": {"rate_per_minute": 1}}, "files_stat": {"audit": "all"}}}`)
	admin, reader := s.with("Authorization", "bearer admin"), s.with("X-Access-Token", "reader")
	s.want("GET /health", "", 200, `{}`)
	s.want("GET /ports", "", 401, `{"error":"unauthorized","type":"AuthError","code":"unauthorized"}`)
	reader.want("GET /ports", "", 403, `{"code":"missing_scope","scope":"system:read","identity":"reader","endpoint":"ports"}`)
	admin.want("POST /code/run", "", 404, `{"code":"endpoint_disabled","rule":"default:opt-in:dev_tools"}`)
	admin.want("GET /ports", "", 200, `{}`)
	limited := admin.send("GET /ports", nil)
	if limited.Body.Close(); limited.StatusCode != 429 || limited.Header.Get("Retry-After") == "" {
		t.Errorf("the second call gave %s, %v", limited.Status, limited.Header)
	}
	reader.want("GET /files/stat?path=x", "", 200, `{"exists":false}`)
	if want := s.expand(`"identity":"reader","endpoint":"files_stat","method":"GET","decision":"allow","status":200,"code":null,"paths":["$DIR/x"]`); !strings.Contains(s.audit.String(), want) {
		t.Errorf("the audit log lacks %s:\n%s", want, s.audit)
	}

	reply := reader.want("GET /capabilities", "", 200, `{"api_version":2,"identity":{"id":"reader"},"warnings":[],
		"groups":{"browser":false,"file_ops":true,"agents":false},"group_summary":{"file_ops":{"enabled":12,"total":12}},
		"endpoints":{"pty_connect":{"method":"WS","enabled":true,"allowed":false,"reason":"missing_scope","rule":null},
		"download":{"allowed":true,"reason":null,"limits":{},"params":{},"paths":{"allow":[],"deny_count":0,"symlinks":"within"}}}}`)
	if listed := len(reply["endpoints"].(object)); listed != len(contract.Endpoints()) || listed < 48 {
		t.Errorf("%d endpoints are listed", listed)
	}
	admin.want("GET /capabilities", "", 200, `{"endpoints":{"ports":{"limits":{"rate_per_minute":1}}}}`)
	reader.want("POST /capabilities/check", `{"endpoint":"download","path":"a"}`, 200, `{"allowed":true,"code":null,"reason":null}`)
	reader.want("POST /capabilities/check", `{"endpoint":"download","paths":["a","../b"]}`, 200, `{"allowed":false,"code":"path_not_allowed"}`)
	reader.want("POST /capabilities/check", `{"endpoint":"nope"}`, 200, `{"code":"unknown_endpoint"}`)
	reader.want("POST /capabilities/check", `{"endpoint":"download","op":"eat"}`, 400, `{}`)
}

func TestWebPagesCannotDriveAnOpenServer(t *testing.T) {
	open := start(t, "")
	mixed := start(t, `{"auth": {"allow_anonymous": true, "tokens": [`+token("admin", "*")+`]}}`)
	for _, header := range [][2]string{
		{"Origin", "https://page.example"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1"}, {"Host", "page.example"}, {"Sec-Fetch-Site", "cross-site"},
	} {
		for _, request := range []string{"GET /ports", "POST /abx.v1.SystemService/Ports", "POST /process.Process/List", "GET /pty"} {
			open.with(header[0], header[1]).want(request, "", 403, `{"code":"foreign_origin"}`)
		}
		mixed.with(header[0], header[1]).want("GET /ports", "", 403, `{"code":"foreign_origin"}`)
		mixed.with(header[0], header[1]).with("X-Access-Token", "admin").want("GET /ports", "", 200, `{}`)
	}
	open.with("Origin", open.url).want("GET /ports", "", 200, `{}`)
	open.with("Host", "localhost:9000").want("GET /ports", "", 200, `{}`)
}

func TestOptions(t *testing.T) {
	if _, err := server.New(server.Options{Policy: []byte(`{"endpoint": {}}`)}); !errors.Is(err, contract.ErrPolicyInvalid) {
		t.Errorf("a misspelled key gave %v", err)
	}
	embed := func(options server.Options) *site {
		s := newSite(t)
		options.BaseDir, options.Audit = s.dir, s.audit
		srv, err := server.New(options)
		check(t, err)
		server.Command(srv, "ping", "", func(context.Context, struct{}) (string, error) { return "pong", nil })
		front := httptest.NewServer(srv.Handler())
		t.Cleanup(func() { front.Close(); srv.Close() })
		s.url = front.URL
		return s
	}
	s := embed(server.Options{Token: "t", Groups: map[contract.Group]bool{contract.GroupProcess: false}}).with("X-Access-Token", "t")
	s.want("POST /commands/ping", "", 200, `{"result":"pong"}`)
	s.want("POST /shell", "", 404, `{"rule":"code:enable_group:process"}`)

	t.Setenv("ABX_SERVER_POLICY", `{"preset": "lockd"}`)
	embed(server.Options{}).want("POST /commands/ping", "", 500, `{}`)
	embed(server.Options{Preset: "locked"}).want("POST /commands/ping", "", 200, `{}`)
}
