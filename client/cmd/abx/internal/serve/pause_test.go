//go:build linux

package serve_test

import (
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
)

func (m member) describe(sandbox e2bapi.Sandbox) e2bapi.Sandbox {
	m.Helper()
	return call[e2bapi.Sandbox](m, "GET", "/sandboxes/"+sandbox.SandboxID, nil)
}

func (m member) expectState(sandbox e2bapi.Sandbox, state string, left time.Duration) {
	m.Helper()
	if got := m.describe(sandbox); got.State != state || time.Until(got.EndAt) > left || time.Until(got.EndAt) < left-2*time.Minute {
		m.Errorf("got %s until %v, want %s for %v", got.State, got.EndAt, state, left)
	}
}

func pausedSandboxesAreKept(t *testing.T, database string) {
	w := newWorld(t, database)
	red := w.member("red", w.start())
	sandbox := red.create(nil)
	path := "/sandboxes/" + sandbox.SandboxID
	call[any](red, "POST", path+"/pause", nil)
	call[any](red, "POST", path+"/timeout", object{"timeout": 0})
	call[any](red, "POST", path+"/refreshes", object{"duration": 1})
	red.expectState(sandbox, "paused", provider.Forever)
	red.expect(201, "", "POST", path+"/connect", object{"timeout": 600})
	red.expectState(sandbox, "running", 10*time.Minute)

	// A resume never shortens a lifetime, whether that was set before the pause or during it.
	other := red.at(w.start())
	for _, left := range []time.Duration{10 * time.Minute, 20 * time.Minute} {
		call[any](red, "POST", path+"/pause", nil)
		if left > 10*time.Minute {
			call[any](red, "POST", path+"/timeout", object{"timeout": left.Seconds()})
		}
		other.expect(201, "", "POST", path+"/connect", object{"timeout": 60})
		red.expectState(sandbox, "running", left)
	}
	must(0, w.provider.Pause(t.Context(), sandbox.SandboxID)) // as the first release did
	red.expect(201, "", "POST", path+"/connect", object{"timeout": 60})
	red.expectState(sandbox, "running", 20*time.Minute)

	// What a copy leaves if it dies in the middle of a resume.
	call[any](red, "POST", path+"/pause", nil)
	must(0, w.provider.Resume(t.Context(), sandbox.SandboxID))
	strict := red.at(w.start(func(c *serve.Config) { c.KeepPaused = 20 * time.Minute }))
	testbed.Eventually(t, "a deadline again", func() bool { return time.Until(strict.describe(sandbox).EndAt) <= time.Hour })
	for _, kept := range []e2bapi.Sandbox{sandbox, strict.create(object{"autoPause": true})} {
		call[any](strict, "POST", "/sandboxes/"+kept.SandboxID+"/pause", nil)
		strict.expect(409, "paused", "POST", "/sandboxes/"+kept.SandboxID+"/timeout", object{"timeout": 3600})
		strict.expectState(kept, "paused", 20*time.Minute)
	}
}

func trafficResumes(t *testing.T, database string) {
	w := newWorld(t, database)
	service := w.start()
	red, blue := w.member("red", service), w.member("blue", service)
	waking := red.create(object{"autoPause": true, "autoResume": object{"enabled": true}, "timeout": 900, "network": object{"allowPublicTraffic": false}})
	resting := red.create(object{"autoPause": true})
	if got := *red.describe(waking).Lifecycle; got != (e2bapi.Lifecycle{OnTimeout: "pause", AutoResume: true}) {
		t.Errorf("got %+v", got)
	}
	for _, sandbox := range []e2bapi.Sandbox{waking, resting} {
		red.shell(sandbox, "echo kept > /tmp/note") // the gateway now has a connection to it
		call[any](red, "POST", "/sandboxes/"+sandbox.SandboxID+"/timeout", object{"timeout": 0})
		testbed.Eventually(t, "a pause", func() bool { return time.Until(red.describe(sandbox).EndAt) > time.Hour })
	}
	to := func(sandbox e2bapi.Sandbox, port, token string) []string {
		return []string{e2bapi.SandboxHeader, sandbox.SandboxID, e2bapi.PortHeader, port, "X-Access-Token", token}
	}
	red.expect(502, "paused", "GET", "/health", nil, to(resting, "49983", resting.EnvdAccessToken)...)
	theirs := blue.create(nil).EnvdAccessToken
	blue.expect(502, "paused", "GET", "/health", nil, to(waking, "49983", theirs)...)
	blue.expect(403, "", "GET", "/", nil, to(waking, "8000", theirs)...)
	blue.expect(401, "", "GET", signedPath("/tmp/note", "wrong"), nil)
	red.expectState(waking, "paused", provider.Forever)

	red.expect(200, "kept", "GET", signedPath("/tmp/note", waking.EnvdAccessToken), nil)
	red.expectState(waking, "running", 15*time.Minute)
	events := call[[]struct{ Type string }](red, "GET", "/events/sandboxes/"+waking.SandboxID, nil)
	if events[0].Type != "sandbox.lifecycle.resumed" || events[1].Type != "sandbox.lifecycle.paused" {
		t.Errorf("got %v", events)
	}
}
