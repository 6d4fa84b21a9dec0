//go:build linux

package serve_test

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// probe is how another team tries a route.
type probe struct {
	query string
	body  object
	// status is what the other team gets. It is 404 unless set.
	status int
}

// teamsAreApart sends every route of the table with another team's key, aimed at what the
// owner has. A route that is added without a probe fails it.
func teamsAreApart(t *testing.T, database string) {
	w := newWorld(t, database)
	service := w.start(func(c *serve.Config) { c.Pools = map[string]int{"base": 1} })
	owner, other := w.member("red", service), w.member("blue", service)
	const secret = "only-red-knows"
	sandbox := owner.createPooled(w, object{"metadata": object{"note": secret}})
	snapshot := call[e2bapi.Snapshot](owner, "POST", "/sandboxes/"+sandbox.SandboxID+"/snapshots", object{"name": "saved"})
	template := owner.build(secret+":v1", object{"fromTemplate": "base"})
	owner.put(template, "ownershash", map[string]string{"note": secret})
	// It is disabled, so nothing is sent to it.
	hook := call[struct{ ID string }](owner, "POST", "/events/webhooks", object{"name": secret, "url": "https://hooks.invalid", "enabled": false})
	volume := owner.createVolume(secret)
	volume.expect(201, "", "PUT", "file?path=/note", secret)
	theirs := map[string]string{
		"{volume}":  volume.VolumeID,
		"{sandbox}": sandbox.SandboxID, "{snapshot}": snapshot.SnapshotID, "{key}": owner.keyID, "{webhook}": hook.ID,
		"{template}": template.TemplateID, "{build}": template.BuildID, "{alias}": secret, "{hash}": "ownershash",
	}
	probes := map[string]probe{
		"POST /sandboxes":                                 {body: object{"templateID": snapshot.SnapshotID}},
		"GET /sandboxes":                                  {status: 200},
		"GET /sandboxes/{sandbox}":                        {},
		"DELETE /sandboxes/{sandbox}":                     {},
		"POST /sandboxes/{sandbox}/connect":               {body: object{"timeout": 3000}},
		"POST /sandboxes/{sandbox}/resume":                {body: object{"timeout": 3000}},
		"POST /sandboxes/{sandbox}/timeout":               {body: object{"timeout": 3000}},
		"POST /sandboxes/{sandbox}/refreshes":             {body: object{"duration": 3000}},
		"POST /sandboxes/{sandbox}/pause":                 {},
		"PUT /sandboxes/{sandbox}/network":                {body: object{"allow_internet_access": false}},
		"POST /sandboxes/{sandbox}/fork":                  {},
		"GET /sandboxes/{sandbox}/metrics":                {},
		"POST /sandboxes/{sandbox}/snapshots":             {},
		"GET /snapshots":                                  {query: "?sandboxID={sandbox}", status: 200},
		"POST /templates":                                 {body: object{"name": "red/" + secret}, status: 400},
		"GET /templates":                                  {query: "?teamID=" + owner.teamID, status: 200},
		"GET /templates/{template}":                       {},
		"PATCH /templates/{template}":                     {body: object{"public": true}},
		"DELETE /templates/{template}":                    {},
		"GET /templates/aliases/{alias}":                  {},
		"GET /templates/{template}/files/{hash}":          {},
		"POST /templates/{template}/builds/{build}":       {body: object{"fromTemplate": "base"}},
		"GET /templates/{template}/builds/{build}/status": {},
		"GET /templates/{template}/builds/{build}/logs":   {},
		"GET /templates/{template}/tags":                  {},
		"POST /templates/tags":                            {body: object{"target": "red/" + secret + ":v1", "tags": []string{"mine"}}},
		"DELETE /templates/tags":                          {body: object{"name": template.TemplateID, "tags": []string{"v1"}}},
		"GET /sandboxes/metrics":                          {query: "?sandbox_ids={sandbox}", status: 200},
		"GET /sandboxes/{sandbox}/logs":                   {},
		"GET /events/sandboxes":                           {status: 200},
		"GET /events/sandboxes/{sandbox}":                 {},
		"POST /events/webhooks":                           {body: object{"id": hook.ID, "teamId": owner.teamID, "url": "https://hooks.invalid", "enabled": false}, status: 201},
		"GET /events/webhooks":                            {status: 200},
		"GET /events/webhooks/{webhook}":                  {},
		"PATCH /events/webhooks/{webhook}":                {body: object{"name": "mine"}},
		"DELETE /events/webhooks/{webhook}":               {},
		"GET /events/webhooks/{webhook}/deliveries":       {},
		"POST /volumes":                                   {body: object{"name": "mine", "volumeID": volume.VolumeID}, status: 201},
		"GET /volumes":                                    {status: 200},
		"GET /volumes/{volume}":                           {},
		"DELETE /volumes/{volume}":                        {},
		"GET /teams":                                      {status: 200},
		"GET /api-keys":                                   {status: 200},
		"POST /api-keys":                                  {body: object{"name": "mine", "teamID": owner.teamID}, status: 201},
		"PATCH /api-keys/{key}":                           {body: object{"name": "mine"}},
		"DELETE /api-keys/{key}":                          {},
		"GET /metrics":                                    {status: 200},
	}
	ownersView := func() (view string) {
		for _, path := range []string{"/v2/sandboxes", "/snapshots", "/volumes", "/teams", "/events/sandboxes", "/events/webhooks", "/templates", "/templates/" + template.TemplateID + "/tags"} {
			view += string(call[json.RawMessage](owner, "GET", path, nil))
		}
		_, files := volume.send("GET", "dir?path=/", "")
		return view + files + fmt.Sprint(call[[]struct{ ID, Name string }](owner, "GET", "/api-keys", nil))
	}
	before := ownersView()

	for _, pattern := range service.Patterns() {
		p, known := probes[pattern]
		if !known {
			t.Errorf("%s has no probe", pattern)
			continue
		}
		method, path, _ := strings.Cut(pattern+p.query, " ")
		for placeholder, value := range theirs {
			path = strings.ReplaceAll(path, placeholder, value)
		}
		if strings.Contains(path, "{") {
			t.Errorf("%s: the owner has nothing to aim at", pattern)
		}
		member{T: t, url: service.url}.expect(401, "API key", method, path, p.body)
		status, reply := other.send(method, path, p.body)
		if status != cmp.Or(p.status, 404) {
			t.Errorf("%s: got %d %s", pattern, status, reply)
		}
		sent := path + string(must(json.Marshal(p.body)))
		for _, private := range append(slices.Collect(maps.Values(theirs)), secret, owner.teamID) {
			// A refusal may repeat what it was sent.
			if strings.Contains(reply, private) && (status < 400 || !strings.Contains(sent, private)) {
				t.Errorf("%s shows %s: %s", pattern, private, reply)
			}
		}
	}

	other.expect(400, "not found", "POST", "/sandboxes", object{"templateID": "base", "volumeMounts": []object{{"name": secret, "path": "/data"}}})
	other.expect(400, "not found", "POST", "/sandboxes", object{"templateID": "base", "volumeMounts": []object{{"name": "serve-" + volume.VolumeID, "path": "/data"}}})
	for _, token := range []string{"", other.key, other.createVolume(secret).Token} {
		intruder := volume
		intruder.Token = token
		for _, pattern := range serve.ContentPatterns() {
			method, path, _ := strings.Cut(pattern, " /volumecontent/{volume}/")
			intruder.expect(401, "token", method, path+"?path=/note&force=true", `{"mode": 0}`)
		}
	}

	other.expect(404, "", "DELETE", "/templates/"+snapshot.SnapshotID, nil)
	for _, name := range []string{template.TemplateID, secret, "red/" + secret} {
		other.expect(404, "", "POST", "/sandboxes", object{"templateID": name + ":v1"})
		other.expect(404, "", "POST", other.request("mine").startPath(), object{"fromTemplate": name + ":v1"})
	}
	mine := other.request("mine")
	other.expect(201, `"present":false`, "GET", "/templates/"+mine.TemplateID+"/files/ownershash", nil)
	other.expect(404, "", "GET", "/templates/"+mine.TemplateID+"/builds/"+template.BuildID+"/logs", nil)

	own := other.create(nil)
	for port, status := range map[string]int{"49983": 401, "9000": 401, "49999": 403} {
		other.expect(status, "", "GET", "/envs", nil, e2bapi.SandboxHeader, sandbox.SandboxID, e2bapi.PortHeader, port,
			"X-Access-Token", own.EnvdAccessToken, e2bapi.TrafficTokenHeader, own.TrafficAccessToken)
	}
	if after := ownersView(); after != before {
		t.Errorf("the owner saw\n%s\nand now sees\n%s", before, after)
	}
}

func signedPath(file, token string) string {
	digest := sha256.Sum256([]byte(file + ":read::" + token))
	return "/files?" + url.Values{"path": {file}, "signature": {"v1_" + base64.RawStdEncoding.EncodeToString(digest[:])}}.Encode()
}

func revocationReachesTokens(t *testing.T, database string) {
	w := newWorld(t, database)
	first, second := w.start(), w.start()
	leaver, stayer := w.member("red", first), w.member("red", first)
	sandbox := leaver.create(nil)
	leaver.shell(sandbox, "echo hello > /tmp/note")
	uses := func(tokens e2bapi.Sandbox) (statuses []int) {
		envd := []string{e2bapi.SandboxHeader, sandbox.SandboxID, e2bapi.PortHeader, "49983"}
		for _, use := range []struct {
			path   string
			header []string
		}{
			{"/envs", append([]string{"X-Access-Token", tokens.EnvdAccessToken}, envd...)},
			{"/envs", append([]string{"Authorization", "Bearer " + tokens.EnvdAccessToken}, envd...)},
			{signedPath("/tmp/note", tokens.EnvdAccessToken), envd},
			{signedPath("/tmp/note", tokens.EnvdAccessToken), nil},
			{"/contexts", []string{e2bapi.SandboxHeader, sandbox.SandboxID, e2bapi.PortHeader, "49999", e2bapi.TrafficTokenHeader, tokens.TrafficAccessToken}},
		} {
			status, _ := member{url: second.url}.send("GET", use.path, nil, use.header...)
			statuses = append(statuses, status)
		}
		return statuses
	}
	admitted, refused := []int{200, 200, 200, 200, 200}, []int{401, 401, 401, 401, 403}
	if got := uses(sandbox); !slices.Equal(got, admitted) {
		t.Fatalf("before: %v", got)
	}
	stream := leaver.at(second).connect(sandbox).Command(t.Context(), "sleep", "1000")
	must(0, stream.Start())

	call[any](stayer, "DELETE", "/api-keys/"+leaver.keyID, nil)
	leaver.at(second).expect(401, "revoked", "GET", "/v2/sandboxes", nil)
	if err := stream.Wait(); err == nil {
		t.Error("the stream ended well")
	}
	if got := uses(sandbox); !slices.Equal(got, refused) {
		t.Errorf("after: %v", got)
	}
	if got := uses(e2bapi.Sandbox{EnvdAccessToken: must(w.provider.Connect(t.Context(), sandbox.SandboxID)).Token}); !slices.Equal(got, refused) {
		t.Errorf("with the server's own token: %v", got)
	}
	if got := uses(call[e2bapi.Sandbox](stayer, "GET", "/sandboxes/"+sandbox.SandboxID, nil)); !slices.Equal(got, admitted) {
		t.Errorf("with the team's other key: %v", got)
	}
}

func keysMakeKeys(t *testing.T, database string) {
	w := newWorld(t, database)
	with, without := w.start(func(c *serve.Config) { c.Keys = []string{"ann"} }), w.start()
	ann := member{T: t, url: with.url, key: "ann"}
	sandbox := ann.create(nil)
	made := call[struct{ ID, Key string }](ann, "POST", "/api-keys", object{"name": "laptop"})
	child := member{T: t, url: with.url, key: made.Key}
	call[any](child, "PATCH", "/api-keys/"+made.ID, object{"name": "<b>desk</b>"})
	child.expect(400, "one line", "PATCH", "/api-keys/"+made.ID, object{"name": "a\x00b"})
	child.expect(400, "UTF-8", "DELETE", "/api-keys/%00", nil)
	if keys := call[[]object](child, "GET", "/api-keys", nil); len(keys) != 1 || keys[0]["name"] != "<b>desk</b>" || keys[0]["key"] != nil || keys[0]["current"] != true {
		t.Errorf("got %v", keys)
	}
	if got := child.shell(sandbox, "echo shared"); got != "shared" {
		t.Errorf("got %q", got)
	}
	// Taking a configured key out ends what it was given.
	child.at(without).expect(401, "", "GET", "/v2/sandboxes", nil)
	ann.at(without).expect(401, "revoked", "GET", "/envs", nil, e2bapi.SandboxHeader, sandbox.SandboxID, e2bapi.PortHeader, "49983", "X-Access-Token", sandbox.EnvdAccessToken)
}

func TestWithoutItsDatabaseACopyTrustsNoStoredKey(t *testing.T) {
	t.Parallel()
	w := newWorld(t, store.SQLitePrefix+t.TempDir()+"/state.db")
	service := w.start(func(c *serve.Config) { c.Keys, c.Log = []string{"ann"}, slog.New(slog.DiscardHandler) })
	red, ann := w.member("red", service), member{T: t, url: service.url, key: "ann"}
	reds, anns := red.create(nil), ann.create(nil)
	red.shell(reds, "true")

	must(0, service.Store.Close())
	red.expect(503, "database does not answer", "GET", "/sandboxes", nil)
	ann.expect(503, "database does not answer", "POST", "/sandboxes", object{"templateID": "base"})
	testbed.Eventually(t, "the key's token is no longer honoured", func() bool {
		time.Sleep(50 * time.Millisecond) // to leave the processor to other tests
		status, _ := red.send("GET", "/envs", nil, e2bapi.SandboxHeader, reds.SandboxID, e2bapi.PortHeader, "49983", "X-Access-Token", reds.EnvdAccessToken)
		return status == 503
	})
	if got := ann.shell(anns, "echo on"); got != "on" {
		t.Errorf("got %q", got)
	}
}
