package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/agent-sandbox-go/abx/contract/conformance"
)

func TestConformanceOfASandbox(t *testing.T) {
	t.Parallel()
	junit := filepath.Join(t.TempDir(), "junit.xml")
	id := newSandbox(t)
	report := decode[conformance.Report](t, abx(t, "conformance", id, "--json", "--junit", junit, "--require", "core,file_ops,process,terminal,system"))
	if report.Passed < 100 || report.Skipped == 0 {
		t.Error(report.Summary())
	}
	written, _ := os.ReadFile(junit)
	contains(t, string(written), `failures="0"`, `name="require/terminal"`)
	if got := abxWithInput(t, "", "conformance", id, "--run", "^browser", "--require", "browser"); got.status != exitFailure {
		t.Errorf("a group that is off was required: %+v", got)
	}
}

func TestConformanceStatuses(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.Header.Get("X-Act") {
		case "down":
			panic(http.ErrAbortHandler)
		case "closed":
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	for _, row := range []struct {
		status int
		says   string
		args   []string
	}{
		{exitFailure, "health/says-ok", []string{server.URL}},
		{0, "1 known to fail", []string{server.URL, "--run", "says-ok", "--known-failing", "health/says-ok"}},
		{exitUnreachable, "cannot be reached", []string{server.URL, "-H", "X-Act=down"}},
		{exitAuth, "--token", []string{server.URL, "-H", "X-Act=closed"}},
		{exitUsage, "neither base nor full", []string{server.URL, "--level", "half"}},
		{exitUsage, "http://", []string{server.Listener.Addr().String()}},
		{exitUsage, "name one of", nil},
	} {
		got := abxWithInput(t, "", append([]string{"conformance"}, row.args...)...)
		if contains(t, got.stdout+got.stderr, row.says); got.status != row.status {
			t.Errorf("%q: status %d, want %d", row.args, got.status, row.status)
		}
	}
}
