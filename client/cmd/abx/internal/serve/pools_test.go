//go:build linux

package serve_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// awaitPooled returns the ids of the sandboxes that were made for pools, once there are so many and all have their short lifetime.
func (w *world) awaitPooled(count int) (ids []string) {
	w.Helper()
	testbed.Eventually(w.T, "the pools are full", func() bool {
		ids = nil
		for info, err := range w.provider.List(w.Context()) {
			if must(info, err).Metadata["abx.v1.pooled"] != "" && time.Until(info.Deadline) < time.Minute {
				ids = append(ids, info.ID)
			}
		}
		return len(ids) == count
	})
	return ids
}

// createPooled creates until it has a sandbox from a pool, which is ready a moment after the provider lists it.
func (m member) createPooled(w *world, fields object) (sandbox e2bapi.Sandbox) {
	testbed.Eventually(w.T, "a create is served from a pool", func() bool {
		time.Sleep(200 * time.Millisecond) // to stay within the rate of creates
		sandbox = m.create(fields)
		if must(w.provider.Connect(w.Context(), sandbox.SandboxID)).Info.Metadata["abx.v1.pooled"] != "" {
			return true
		}
		call[any](m, "DELETE", "/sandboxes/"+sandbox.SandboxID, nil)
		return false
	})
	return sandbox
}

func pooledIsLikeNew(t *testing.T, database string) {
	w := newWorld(t, database)
	pooling := w.start(func(c *serve.Config) { c.Pools = map[string]int{"base": 2} })
	red := w.member("red", pooling)
	elsewhere := red.at(w.start())
	waiting := w.awaitPooled(2)
	red.expect(404, "", "GET", "/sandboxes/"+waiting[0], nil)
	red.expect(502, "", "GET", "/health", nil, e2bapi.SandboxHeader, waiting[0], e2bapi.PortHeader, "49983")
	red.expect(200, "[]", "GET", "/sandboxes", nil)

	began := time.Now()
	fields := object{"timeout": 1000, "metadata": object{"job": "7"}, "network": object{"allowPublicTraffic": false}}
	pooled, cold := red.createPooled(w, fields), elsewhere.create(fields)
	forked := *call[[]e2bapi.Forked](elsewhere, "POST", "/sandboxes/"+pooled.SandboxID+"/fork", object{"timeout": 1000})[0].Sandbox
	looks := func(sandbox e2bapi.Sandbox) string {
		info := call[e2bapi.Sandbox](elsewhere, "GET", "/sandboxes/"+sandbox.SandboxID, nil)
		port, _ := elsewhere.send("GET", "/", nil, e2bapi.SandboxHeader, sandbox.SandboxID, e2bapi.PortHeader, "8080")
		file, _ := elsewhere.send("GET", signedPath("/etc/passwd", info.EnvdAccessToken), nil)
		log := call[struct {
			Logs []struct{ Timestamp time.Time }
		}](elsewhere, "GET", "/v2/sandboxes/"+sandbox.SandboxID+"/logs", nil)
		return fmt.Sprint(info.TemplateID, info.Metadata, info.StartedAt.After(began), log.Logs[0].Timestamp.After(began),
			info.EndAt.Sub(began).Truncate(500*time.Second), port, file, elsewhere.shell(sandbox, "env | cut -d= -f1 | sort; ls -A"))
	}
	if a, b, c := looks(cold), looks(pooled), looks(forked); a != b || a != c {
		t.Errorf("new: %s\npooled: %s\nits fork: %s", a, b, c)
	}
	if listed := call[[]object](elsewhere, "GET", "/v2/sandboxes?metadata=job%3D7", nil); len(listed) != 3 {
		t.Errorf("listed %v", listed)
	}
	repeatable := object{"metadata": object{e2bapi.RetryKeyMetadata: "job"}}
	if first, again := red.createPooled(w, repeatable), elsewhere.create(repeatable); first.SandboxID != again.SandboxID || first.SandboxID == pooled.SandboxID {
		t.Errorf("got %s, and then %s twice as %s", pooled.SandboxID, first.SandboxID, again.SandboxID)
	}
	w.awaitPooled(2)
	if got := red.shell(red.create(object{"envVars": object{"MINE": "yes"}}), "echo $MINE"); got != "yes" {
		t.Errorf("got %q", got)
	}

	pooling.stop()
	w.awaitPooled(0)
	if got := elsewhere.shell(pooled, "echo alive"); got != "alive" {
		t.Errorf("got %q", got)
	}
}

func poolFollowsTemplate(t *testing.T, database string) {
	w := newWorld(t, database)
	must(w.store.EnsureTeam(t.Context(), "red"))
	must(0, os.MkdirAll(w.home+"/templates/house", 0o700))
	must(0, os.WriteFile(w.home+"/templates/house/template.yaml", []byte("name: house\nenv: {HOUSE: style}\n"), 0o600))
	red := w.member("red", w.start(func(c *serve.Config) { c.Pools, c.DefaultTemplate = map[string]int{"red/app": 1}, "house" }))
	if got := red.shell(red.create(nil), "echo $HOUSE"); got != "style" {
		t.Errorf("the default template gave %q", got)
	}
	for _, version := range []string{"1", "2"} {
		red.build("app", object{"fromImage": "e2bdev/base", "steps": []store.Step{step("ENV", "VERSION", version)}})
		for _, sandbox := range []e2bapi.Sandbox{red.create(object{"templateID": "app"}), red.createPooled(w, object{"templateID": "app"})} {
			if got := red.shell(sandbox, "echo $HOUSE $VERSION"); got != "style "+version {
				t.Errorf("got %q from version %s", got, version)
			}
		}
	}
	call[any](red, "DELETE", "/templates/app", nil)
	w.awaitPooled(0)
}
