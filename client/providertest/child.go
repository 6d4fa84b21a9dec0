package providertest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
)

const (
	errandEnv    = "ABX_PROVIDERTEST_ERRAND"
	answerPrefix = "providertest answer: "
)

// errand is what a child process does: it follows a command, or else creates a sandbox.
type errand struct {
	Sandbox, Command string
	// Tag is that of the check which wants a sandbox.
	Tag string
}

// send runs an errand in a new process, and returns its answer.
func (s *suite) send(t *testing.T, e errand) (answer string) {
	t.Helper()
	encoded, err := json.Marshal(e)
	check(t, err)
	self, err := os.Executable()
	check(t, err)
	child := exec.CommandContext(t.Context(), self, "-test.run=^"+strings.ReplaceAll(regexp.QuoteMeta(s.test), "/", "$/^")+"$")
	child.Env = slices.Concat(os.Environ(), s.ChildEnv, []string{errandEnv + "=" + string(encoded)})
	output, err := child.CombinedOutput() // it never ends well
	_, after, found := strings.Cut(string(output), answerPrefix)
	if !found {
		t.Fatalf("the child process failed: %v\n%s", err, output)
	}
	check(t, json.NewDecoder(strings.NewReader(after)).Decode(&answer))
	return answer
}

// runErrand ends by killing its own process, so that nothing can tidy up after it.
func (s *suite) runErrand(t *testing.T, encoded string) {
	var e errand
	check(t, json.Unmarshal([]byte(encoded), &e))
	answer, err := json.Marshal(s.answer(t, e))
	check(t, err)
	fmt.Printf("%s%s\n", answerPrefix, answer)
	self, err := os.FindProcess(os.Getpid())
	check(t, err)
	check(t, self.Kill())
	select {}
}

func (s *suite) answer(t *testing.T, e errand) string {
	if e.Sandbox == "" {
		sb, err := s.client.Create(t.Context(), s.complete(t, client.Spec{Lifetime: s.ShortLifetime, Metadata: map[string]string{tagKey: e.Tag}}))
		check(t, err)
		return sb.ID()
	}
	sb, err := s.client.Connect(t.Context(), e.Sandbox)
	check(t, err)
	if e.Command == "" {
		return sh(t, sb, `printf %s "$FROM_SPEC"`)
	}
	sh(t, sb, "touch /tmp/attached")
	output, err := sb.Attach(t.Context(), e.Command, 0).Output()
	return fmt.Sprint(string(output), exitCode(err))
}
