//go:build linux

package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// exchange is a call that Alibaba Cloud's API must get next, and its answer.
type exchange struct {
	call, body string
	status     int
	reply      string
}

// expectAlibabaCalls stands in for the cloud until the next call of it. The routes and the fields
// are those of the vendor's generated SDKs. An exchange for GetTemplate that comes last may repeat.
func expectAlibabaCalls(t *testing.T, script ...exchange) {
	var mutex sync.Mutex
	next := 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mutex.Lock()
		defer mutex.Unlock()
		body, _ := io.ReadAll(r.Body)
		call := r.Header.Get("X-Acs-Action") + " " + r.Method + " " + strings.TrimPrefix(r.RequestURI, "/pop/2026-05-09")
		want := script[min(next, len(script)-1)]
		if call != want.call || want.body != "*" && string(body) != want.body || next >= len(script) && !strings.HasPrefix(call, "GetTemplate") {
			t.Errorf("got  %s %s\nwant %s %s", call, body, want.call, want.body)
			want.status = http.StatusBadRequest
		}
		authorization := r.Header.Get("Authorization")
		isSigned := strings.HasPrefix(authorization, "ACS3-HMAC-SHA256 Credential=key-id,") && r.Header.Get("X-Acs-Content-Sha256") == fmt.Sprintf("%x", sha256.Sum256(body))
		if r.URL.Path == "/tokens" {
			isSigned = strings.HasPrefix(authorization, "acs key-id:")
		}
		if !isSigned {
			t.Errorf("%s is not signed: %v", call, r.Header)
		}
		next++
		w.WriteHeader(want.status)
		_, _ = io.WriteString(w, want.reply)
	}))
	t.Cleanup(func() {
		if server.Close(); next < len(script) {
			t.Errorf("%s was not called", script[next].call)
		}
	})
	for name, value := range map[string]string{
		"ABX_TEMPLATE_API_URL": server.URL, "ALICLOUD_ACCESS_KEY_ID": "key-id", "ALICLOUD_ACCESS_KEY_SECRET": "key-secret",
		"ABX_REGISTRY_API_URL": server.URL, "ABX_PROVIDER": "alicloud-express", "ABX_ALICLOUD_EXPRESS_TEAM_ID": "",
	} {
		t.Setenv(name, value)
	}
}

var oneTeam = exchange{"ListTeams GET /teams", "", 200, `{"teams": [{"teamID": "t1", "teamName": "dev"}]}`}

var personalLogin = exchange{" GET /tokens", "", 200, `{"data": {"tempUserName": "temp", "authorizationToken": "t0ken"}}`}

func inState(status string) exchange {
	return exchange{"GetTemplate GET /templates/tpl-1?teamID=t1", "", 200,
		`{"templateID": "tpl-1", "name": "made", "status": ` + status + `, "runtimeConfig": {"sandboxConfig": {"generation": 1}}}`}
}

func TestTemplateCreateOnAlibabaCloud(t *testing.T) {
	withoutEngine(t)
	logins := t.TempDir()
	t.Setenv("DOCKER_CONFIG", logins)
	putFile(t, logins+"/config.json", `{"auths": {"images.example.test": {"username": "me", "password": "pw"}}}`)
	create := func(more ...string) []string {
		return append([]string{"template", "create", "images.example.test/a:1", "-n", "made"}, more...)
	}
	const post = "CreateTemplate POST /templates"
	created, ready := exchange{post, "*", 200, `{"templateID": "tpl-1"}`}, inState(`{"state": "ready"}`)
	taken := []exchange{
		oneTeam,
		{post, "*", 409, `{"code": "TemplateAlreadyExists"}`},
		{"ListTemplates GET /templates?maxResults=100&teamID=t1", "", 200, `{"templates": [{"templateID": "tpl-0", "name": "other"}], "nextToken": "a b"}`},
		{"ListTemplates GET /templates?maxResults=100&nextToken=a%20b&teamID=t1", "", 200, `{"templates": [{"templateID": "tpl-1", "name": "made"}]}`},
		ready,
	}[:5:5]
	source := `"registryType":"acree","acrInstanceId":"cri-1","registryConfig":{"authConfig":{"userName":"me","password":"pw"},"networkConfig":{"vpcId":"vpc-1"}}`
	for name, c := range map[string]struct {
		args   []string
		script []exchange
		status int
		says   string
	}{
		"every flag": {
			create("--team-id", "t1", "--cpu", "4", "--memory", "8G", "--disk-size", "15G", "--start-cmd", "run", "--ready-cmd", "probe", "--send-login",
				"--acree-instance-id", "cri-1", "--vpc-id", "vpc-1", "--envd-inject", "--target-image", "images.example.test/a:copy"),
			[]exchange{{post, `{"name":"made","teamID":"t1","runtimeConfig":{"cpu":4,"memorySize":8192,"diskSize":15360,"sandboxConfig":{"image":"images.example.test/a:1",` +
				source + `,"generation":2,"startCommand":"run","readyCommand":"probe"}},"buildConfig":{"envdInject":{"enabled":true},` +
				`"copy":{"enabled":true,"image":"images.example.test/a:copy",` + source + `}}}`, 200, created.reply},
				inState(`{"state": "building"}`), {ready.call, "", 503, ""}, ready},
			0, "tpl-1: building",
		},
		"an update, with no login": {create(), append(taken, exchange{"UpdateTemplate PUT /templates/tpl-1?teamID=t1",
			`{"runtimeConfig":{"cpu":2,"memorySize":2048,"sandboxConfig":{"image":"images.example.test/a:1"}}}`, 200, "{}"}, ready), 0, "tpl-1 is ready"},
		"another generation": {create("--generation", "2"), taken, exitFailure, "--force"},
		"replaced": {create("--generation", "2", "--force"),
			append(taken, exchange{"DeleteTemplate DELETE /templates/tpl-1?teamID=t1", "", 200, "{}"}, created, ready), 0, "tpl-1 is ready"},
		"a failed build": {create(), []exchange{oneTeam, created, inState(`{"state": "error", "reason": {"message": "no bash"}}`)}, exitFailure, "[E7010] the cloud could not build made (tpl-1): no bash"},
		"a login for the Enterprise Edition": {create("--acr-login", "--acree-instance-id", "cri-1", "--vpc-id", "vpc-1", "--team-id", "t1"), []exchange{
			{"GetAuthorizationToken POST /?InstanceId=cri-1", "", 200, `{"TempUsername": "me", "AuthorizationToken": "pw"}`},
			{post, `{"name":"made","teamID":"t1","runtimeConfig":{"cpu":2,"memorySize":2048,"sandboxConfig":{"image":"images.example.test/a:1",` + source + `,"generation":1}}}`, 200, created.reply},
			ready,
		}, 0, "tpl-1 is ready"},
		"no login":    {create("--acr-login"), []exchange{{personalLogin.call, "", 403, `{"code": "AUTHENTICATION_FAILED"}`}}, exitFailure, "E7022"},
		"two teams":   {create(), []exchange{{oneTeam.call, "", 200, `{"teams": [{"teamID": "t1"}, {"teamID": "t2", "teamName": "ops"}]}`}}, exitFailure, "t2 (ops)"},
		"a wrong key": {create(), []exchange{{oneTeam.call, "", 404, `{"Code": "InvalidAccessKeyId.NotFound", "RequestId": "r-7"}`}}, exitAuth, "r-7"},
	} {
		t.Run(name, func(t *testing.T) {
			expectAlibabaCalls(t, c.script...)
			refused(t, c.status, c.says, c.args...)
		})
	}
}

// startRegistry demands the password, unless that is empty.
func startRegistry(t *testing.T, password string) (prefix string) {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	}))
	t.Cleanup(hub.Close)
	return hub.Listener.Addr().String() + "/team"
}

func TestOnDockerPushWithATemporaryLogin(t *testing.T) {
	image := testbed.Image(t, testbed.DockerImageEnv)
	t.Setenv("ABX_HOME", t.TempDir())
	prefix := startRegistry(t, "t0ken")
	expectAlibabaCalls(t, personalLogin)
	contains(t, abx(t, "template", "push", image, "--registry", prefix, "--acr-repo", "copy", "--acr-login"), prefix+"/copy@sha256:")
}

func TestDeployRegistersWithTheCloud(t *testing.T) {
	withoutEngine(t)
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	dir, prefix := newProject(t, busyboxStage+"RUN echo built >/note\n"), startRegistry(t, "")
	push := []string{"template", "deploy", dir, "--registry", prefix, "--no-network"}
	deploy := slices.Concat(push, []string{"--register"})

	t.Run("abx serve", func(t *testing.T) {
		service, _ := startServe(t, "--allow-image", prefix+"/*")
		t.Setenv("ABX_E2B_BASE_URL", service)
		t.Setenv("ABX_E2B_API_KEY", "ann")
		t.Setenv("ABX_PROVIDER", "e2b")
		refused(t, exitFailure, "E8004", append(push, "--disk-size", "1G")...)
		refused(t, 0, "deploy again with --register", push...)
		if listed := abx(t, "template", "list", "--official-api"); strings.Contains(listed, "made") {
			t.Errorf("it was registered unasked: %s", listed)
		}
		contains(t, abx(t, append(deploy, "--json")...), `"template_id"`, prefix+"/made@sha256:")
		contains(t, abx(t, "template", "create", prefix+"/made:1.0.0", "--name", "copy", "--json"), `"ready"`)
		id := abx(t, "create", "--template", "copy")
		contains(t, abx(t, "exec", id, "cat /note"), "built")
		abx(t, "kill", id)
		contains(t, abx(t, "template", "info", "copy", "--official-api"), "ready")
		abx(t, "template", "delete", "copy", "--official-api", "--yes")
		if listed := abx(t, "template", "list", "--official-api"); strings.Contains(listed, "copy") || !strings.Contains(listed, "made") {
			t.Errorf("listed %s", listed)
		}
	})
	t.Run("Alibaba Cloud", func(t *testing.T) {
		if runtime.GOARCH != "amd64" {
			t.Skip("its images are for amd64")
		}
		putFile(t, dir+"/commands.py", "")
		private := startRegistry(t, "t0ken")
		expectAlibabaCalls(t, personalLogin, oneTeam, exchange{"CreateTemplate POST /templates",
			`{"name":"made","teamID":"t1","runtimeConfig":{"cpu":2,"memorySize":2048,"sandboxConfig":{"image":"` + private + `/made:1.0.0",` +
				`"registryConfig":{"authConfig":{"userName":"temp","password":"t0ken"}},"generation":2,` +
				`"startCommand":"agent-sandbox-server serve --port 9000 --commands '/home/user/app/commands.py'",` +
				`"readyCommand":"agent-sandbox-server healthcheck --port 9000"}}}`, 200, `{"templateID": "tpl-1"}`}, inState(`{"state": "ready"}`))
		contains(t, abx(t, append(deploy, "--json", "--registry", private, "--acr-login")...), `"template_id": "tpl-1"`)
		putFile(t, dir+"/template.yaml", "name: made\ngeneration: 1\n")
		refused(t, exitUsage, "--generation 2", deploy...)
		t.Setenv("ALICLOUD_ACCESS_KEY_ID", "")
		refused(t, exitAuth, "E100", deploy...)
	})
}
