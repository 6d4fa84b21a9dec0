//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// scriptedModel gives its answers in turn, and keeps the last message of each request.
type scriptedModel struct {
	sync.Mutex
	url            string
	answers, heard []string
}

func newScriptedModel(t *testing.T, answers ...string) *scriptedModel {
	m := &scriptedModel{answers: answers}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.Lock()
		defer m.Unlock()
		var request struct {
			Model    string
			Messages []struct{ Content string }
		}
		_ = json.NewDecoder(r.Body).Decode(&request)
		switch key := r.Header.Get("Authorization"); {
		case key != "Bearer m0del-key":
			http.Error(w, `{"error": {"message": "wrong key: `+key+`"}}`, http.StatusUnauthorized)
		case r.URL.Path != "/v1/chat/completions" || request.Model != "coder" || len(m.answers) == 0:
			http.NotFound(w, r)
		case m.answers[0] == "busy":
			m.answers = m.answers[1:]
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			m.heard = append(m.heard, request.Messages[len(request.Messages)-1].Content)
			fmt.Fprintf(w, `{"choices": [{"message": {"role": "assistant", "content": %s}}]}`, orFail(json.Marshal(m.answers[0])))
			m.answers = m.answers[1:]
		}
	}))
	t.Cleanup(server.Close)
	m.url = server.URL + "/v1"
	if got := abxWithInput(t, "m0del-key\r\n", "config", "init", "--llm", "--llm-base-url", m.url, "--llm-model", "coder", "--key-stdin"); got.status != 0 {
		t.Fatalf("%+v", got)
	}
	return m
}

// promptHome gives a test a home and a working directory, with no model but the one that it starts.
func promptHome(t *testing.T) {
	withoutEngine(t)
	t.Chdir(t.TempDir())
	for _, name := range []string{"ABX_LLM_BASE_URL", "ABX_LLM_MODEL", "ABX_LLM_API_KEY"} {
		t.Setenv(name, "")
	}
}

func modelAnswer(check, dockerfile string, pathsAndTexts ...string) string {
	files := map[string]string{"template.yaml": "name: greeter\nworkdir: /app\n", "Dockerfile": dockerfile}
	for i := 0; i < len(pathsAndTexts); i += 2 {
		files[pathsAndTexts[i]] = pathsAndTexts[i+1]
	}
	return "```json\n" + string(orFail(json.Marshal(map[string]any{"files": files, "check": check}))) + "\n```"
}

func TestPromptMendsATemplateUntilItRuns(t *testing.T) {
	promptHome(t)
	base := abx(t, "template", "build", newProject(t, busyboxStage), "--no-network")
	from, outside := "FROM "+base+"\n", t.TempDir()
	script := []string{"bin/greet", "#!/bin/sh\necho hello\n"}
	steps := []struct{ answer, feedback string }{
		{modelAnswer("greet", from, "../escaped", "x"), `"../escaped" is not allowed`},
		{modelAnswer("greet", "FROM oci:"+outside+"\n"), "is not allowed: use only"},
		{modelAnswer("greet", from+"RUN --mount=type=cache,target=/c true\n"), "cache mount"},
		{modelAnswer("greet", from+"RUN mkdir -p "+outside+" && touch "+outside+"/ran && no-such-tool\n"), "no-such-tool: not found"},
		{modelAnswer("greet", from+"COPY bin/greet /usr/bin/\n", script...), "the check: it ended with status 126"},
		{modelAnswer("true", from, "template.yaml", "name: greeter\nsmoke: [{command: absent}]\n"), "smoke/absent"},
	}
	answers := []string{"busy"}
	for _, step := range steps {
		answers = append(answers, step.answer)
	}
	model := newScriptedModel(t, append(answers, modelAnswer("greet | grep hello", from+"COPY --chmod=755 bin/greet /usr/bin/\n", script...))...)

	written := abx(t, "template", "init", "--prompt", "a box that greets", "--base", base, "--attempts", "7", "--no-network")
	if written != "greeter-template/Dockerfile\ngreeter-template/bin/greet\ngreeter-template/template.yaml" || model.heard[0] != "a box that greets" {
		t.Errorf("wrote %q for %q", written, model.heard[0])
	}
	for i, step := range steps {
		contains(t, model.heard[i+1], step.feedback)
	}
	if here, there := orFail(os.ReadDir(".")), orFail(os.ReadDir(outside)); len(here) != 1 || len(there) != 0 {
		t.Errorf("files outside the template: %v %v", here, there)
	}
	if left := abx(t, "list", "--json"); left != "[]" {
		t.Errorf("sandboxes are left: %s", left)
	}
	testbed.Check(t, os.Rename("greeter-template", "greeter"))
	if got := abx(t, "exec", newSandbox(t, "--template", "./greeter"), "greet"); got != "hello" {
		t.Errorf("got %q", got)
	}
	abx(t, "template", "build", "greeter", "--no-network")

	// Nothing is replaced unasked, and --force follows no link out of the directory.
	refused(t, exitFailure, "exists already", "template", "init", "greeter", "--prompt", "again", "--base", base)
	refused(t, exitFailure, "a template named greeter", "template", "init", "other", "--name", "greeter", "--prompt", "again", "--base", base)
	testbed.Check(t, os.Symlink(outside, "greeter/linked"))
	model = newScriptedModel(t, modelAnswer("true", from), modelAnswer("true", from, "linked/file", "x"))
	refused(t, exitFailure, "is taken", "template", "init", "--prompt", "again", "--base", base, "--force", "--attempts", "1", "--no-network")
	refused(t, exitFailure, "linked", "template", "init", "greeter", "--prompt", "again", "--base", base, "--force", "--no-network")
	if there := orFail(os.ReadDir(outside)); len(there) != 0 || len(model.heard) != 2 {
		t.Errorf("wrote %v", there)
	}
}

func TestPromptGivesUp(t *testing.T) {
	promptHome(t)
	args := []string{"template", "init", "kit", "--prompt", "something", "--base", "./none", "--no-network", "--attempts", "2"}
	refused(t, exitFailure, "E2006", args...)
	model := newScriptedModel(t, "no", "still no", `{"question": "Which language?"}`)
	refused(t, exitFailure, "E2007", args...)
	if len(model.heard) != 2 {
		t.Errorf("asked %d times", len(model.heard))
	}
	refused(t, exitFailure, "[E2008] the model asks: Which language?", args...)
	t.Setenv("ABX_LLM_API_KEY", "an0ther-key")
	if got := abxWithInput(t, "", args...); !strings.Contains(got.stderr, "refused llm_api_key") || strings.Contains(got.stderr, "an0ther-key") {
		t.Errorf("got %+v", got)
	}
	refused(t, exitUsage, "takes a description", "template", "init", "--prompt", " ")
	refused(t, exitUsage, "only with --prompt", "template", "init", "--no-network")
	if left := orFail(os.ReadDir(".")); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestConfigInitByFlags(t *testing.T) {
	promptHome(t)
	refused(t, exitUsage, "no terminal", "config", "init")
	refused(t, exitUsage, "--llm-model", "config", "init", "--llm", "--llm-base-url", "http://127.0.0.1:1")
	refused(t, exitFailure, "http or https", "config", "init", "--llm", "--llm-base-url", "models", "--llm-model", "m")
	refused(t, exitUsage, "not part of", "config", "init", "--llm-model", "m")
	refused(t, exitFailure, "did you mean", "config", "init", "--provider", "dokcer")
	if stored := fileText(filepath.Join(os.Getenv("ABX_HOME"), "config.toml")); stored != "" {
		t.Errorf("a refused set-up stored %q", stored)
	}
	got := abxWithInput(t, "\ufeffs3cret\r\n", "config", "init", "--provider", "alicloud-express", "--region", "EU-West-1", "--key-stdin")
	contains(t, abx(t, "config"), "alicloud-express", "api.eu-west-1.")
	if contains(t, fileText(filepath.Join(os.Getenv("ABX_HOME"), ".env")), "ABX_SANDBOX_API_KEY='s3cret'"); strings.Contains(got.stdout+got.stderr, "s3cret") {
		t.Errorf("got %+v", got)
	}
}

func TestConfigInitOnATerminal(t *testing.T) {
	promptHome(t)
	s := onTerminal(t, "config", "init", "--llm")
	for _, step := range [][2]string{{"compatible URL", "models\r"}, {"(?s)http or https.*compatible URL", "http://127.0.0.1:1/v1/\r"}, {"Model: ", "coder\r"}, {"API key", "k3y\r"}} {
		s.await(step[0])
		s.press(step[1])
	}
	s.await("llm_api_key")
	if got := abx(t, "config", "get", "llm_base_url") + " " + abx(t, "config", "get", "llm_model"); got != "http://127.0.0.1:1/v1 coder" {
		t.Errorf("got %q", got)
	}
	contains(t, fileText(filepath.Join(os.Getenv("ABX_HOME"), ".env")), "ABX_LLM_API_KEY='k3y'")
}
