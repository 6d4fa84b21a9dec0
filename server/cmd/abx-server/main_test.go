package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/host/namespaces/builder"
)

// One new import can make the builder wait for the whole program's initialisers, which adds a
// quarter to a create and breaks nothing else. This test's binary has the server's packages.
func TestBuilderStartsBeforeTheSlowInitialisers(t *testing.T) {
	cmd := exec.Command(os.Args[0], "__abx-confine")
	cmd.Env = []string{"GODEBUG=inittrace=1"}
	trace, _ := cmd.CombinedOutput() // it fails, since it has no supervisor
	if !strings.Contains(string(trace), "init os @") || !strings.Contains(string(trace), "read the plan") {
		t.Fatalf("the builder did not run:\n%s", trace)
	}
	for _, slow := range []string{"descriptorpb", "controlv1", "abxv1", "regexp", "net/http"} {
		if strings.Contains(string(trace), slow+" @") {
			t.Errorf("the builder waits for %s", slow)
		}
	}
}

func TestBuilderKnowsTheSupervisorsArgument(t *testing.T) {
	if builder.SupervisorStage != control.SuperviseArg {
		t.Errorf("the builder starts ahead for %q, and a supervisor has %q", builder.SupervisorStage, control.SuperviseArg)
	}
}
