//go:build linux

package stored_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

var (
	oldDir = flag.String("old", "", "the `directory` of the baseline's programs")
	newDir = flag.String("new", "", "the `directory` of today's programs")
)

// release runs the programs of one release, in a home that it shares with the other.
type release struct {
	t         *testing.T
	dir, home string
	env       []string
}

func releases(t *testing.T) (old, today release) {
	if *oldDir == "" || *newDir == "" {
		t.Skip("`make check-release` runs this test")
	}
	t.Parallel()
	home := t.TempDir()
	// Each abx finds the server of its own release beside it.
	env := []string{"PATH=/usr/bin:/bin", "HOME=" + home, "ABX_HOME=" + filepath.Join(home, "abx")}
	return release{t, *oldDir, home, env}, release{t, *newDir, home, env}
}

func (r release) with(variables ...string) release {
	r.env = slices.Concat(r.env, variables)
	return r
}

func (r release) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(r.dir, program), args...)
	cmd.Dir, cmd.Env = r.home, r.env
	return cmd
}

// run returns the output of a program that must succeed.
func (r release) run(program string, args ...string) string {
	r.t.Helper()
	var stderr bytes.Buffer
	cmd := r.command(program, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		r.t.Fatalf("%s: %v\n%s%s", cmd, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func (r release) abx(args ...string) string {
	r.t.Helper()
	return r.run("abx", args...)
}

func (r release) expect(want string, args ...string) {
	r.t.Helper()
	if got := r.abx(args...); got != want {
		r.t.Errorf("abx %q printed %q, want %q", args, got, want)
	}
}

func (r release) expectRefusal(says string, args ...string) {
	r.t.Helper()
	if output, err := r.command("abx", args...).CombinedOutput(); err == nil || !strings.Contains(string(output), says) {
		r.t.Errorf("abx %q gave %v, %s; want a refusal that says %q", args, err, output, says)
	}
}

// create makes a sandbox that is killed when the test ends.
func (r release) create(flags ...string) (id string) {
	r.t.Helper()
	id = r.abx(append([]string{"create", "--timeout", "10m"}, flags...)...)
	r.t.Cleanup(func() { _ = r.command("abx", "kill", id).Run() }) // the test may have killed it
	return id
}

// save writes a file into the home, and returns its path.
func (r release) save(name, text string) string {
	r.t.Helper()
	path := filepath.Join(r.home, name)
	testbed.Check(r.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// expectSame checks that today's abx prints all the JSON that the old one does.
func expectSame(old, today release, args ...string) {
	old.t.Helper()
	args = append([]string{"--json"}, args...)
	expectWhole(old.t, fmt.Sprint("abx ", args), old.abx(args...), today.abx(args...))
}

// expectWhole checks that one JSON text holds all that an older one does. It may have more members.
func expectWhole(t *testing.T, what, old, today string) {
	t.Helper()
	var before, after any
	testbed.Check(t, json.Unmarshal([]byte(old), &before))
	testbed.Check(t, json.Unmarshal([]byte(today), &after))
	if len(old) <= len("null") {
		t.Errorf("%s is %s, so there is nothing to compare", what, old)
	}
	for _, loss := range losses("", before, after) {
		t.Errorf("%s: %s", what, loss)
	}
}

func losses(path string, before, after any) (found []string) {
	switch before := before.(type) {
	case map[string]any:
		members, _ := after.(map[string]any)
		for name, member := range before {
			// What a running sandbox uses is measured, not stored.
			if path+"."+name != ".usage" {
				found = append(found, losses(path+"."+name, member, members[name])...)
			}
		}
		return found
	case []any:
		if items, _ := after.([]any); len(items) == len(before) {
			for i := range before {
				found = append(found, losses(fmt.Sprintf("%s[%d]", path, i), before[i], items[i])...)
			}
			return found
		}
	default:
		if before == after {
			return nil
		}
	}
	return []string{fmt.Sprintf("%s was %v, and is %v", path, before, after)}
}

func encode(t *testing.T, value any) string {
	t.Helper()
	encoded, err := json.Marshal(value)
	testbed.Check(t, err)
	return string(encoded)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	testbed.Check(t, json.Unmarshal([]byte(text), &value))
	return value
}

func TestALossIsNoticed(t *testing.T) {
	const before = `{"a": [1, {"b": "c"}]}`
	for after, lost := range map[string]bool{
		`{"a": [1, {"b": "c", "new": 1}]}`: false, `{"a": [1, {}]}`: true, `{"a": [2, {"b": "c"}]}`: true, `{"a": [1]}`: true, `[]`: true,
	} {
		if got := losses("", decode[any](t, before), decode[any](t, after)); len(got) > 0 != lost {
			t.Errorf("%s: got %q", after, got)
		}
	}
}
