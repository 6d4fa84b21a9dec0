//go:build linux

package examples_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const prefix = "github.com/agent-sandbox-go/abx/"

var (
	goBlock   = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```")
	code      = regexp.MustCompile("(?ms)^ *```.*?^ *```|`[^`\n]*`")
	link      = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$|<a (?:id|name)="(.*?)"`)
	notInSlug = regexp.MustCompile(`[^\pL\pN _-]`)
	// Declarations and imports of a fragment go outside the function that takes its statements.
	declaration = regexp.MustCompile(`(?ms)^(?:func|type) [^\n]*\{\n.*?^\}\n|^import \(\n.*?^\)\n|^import [^\n]*\n`)
)

// pages returns every Markdown file of the repository by its path from the root.
func pages(t *testing.T) map[string]string {
	t.Helper()
	root, found := os.DirFS(".."), map[string]string{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "node_modules" || entry.Name() == ".git"):
			return fs.SkipDir
		case path.Ext(name) == ".md":
			text, err := fs.ReadFile(root, name)
			found[name] = string(text)
			return err
		}
		return nil
	})
	if err != nil || found["README.md"] == "" {
		t.Fatalf("the README was not found: %v", err)
	}
	return found
}

func anchors(page string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		all = append(all, match[2]+strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return all
}

// Links to other sites are only parsed, so that the test needs no network.
func TestDocsLinks(t *testing.T) {
	all, linked := pages(t), map[string]bool{}
	for name, page := range all {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(page, ""), -1) {
			target, err := url.Parse(match[1])
			if err != nil {
				t.Errorf("%s: %v", name, err)
				continue
			}
			if target.IsAbs() {
				continue
			}
			file := name
			if target.Path != "" {
				file = path.Join(path.Dir(name), target.Path)
				linked[file] = true
			}
			if _, err := fs.Stat(os.DirFS(".."), file); err != nil {
				t.Errorf("%s links to %s: %v", name, target, err)
			} else if target.Fragment != "" && !slices.Contains(anchors(all[file]), target.Fragment) {
				t.Errorf("%s links to %s, which has no such heading", name, target)
			}
		}
	}
	for name := range all {
		if strings.HasPrefix(name, "docs/") && !linked[name] {
			t.Errorf("no page links to %s", name)
		}
	}
}

// given is what a fragment may use without declaring it.
const given = `
var (
	ctx                   context.Context
	sb                    *client.Sandbox
	err                   error
	file                  *os.File
	url, key, token, sessionID string
)
`

// program makes a Go file of a snippet, whose errors name the page and the line.
func program(page string, line int, snippet string) string {
	at := func(offset int) string {
		return fmt.Sprintf("\n//line %s:%d\n", page, line+strings.Count(snippet[:offset], "\n"))
	}
	if strings.HasPrefix(snippet, "package ") {
		return at(0) + snippet
	}
	var imports, declarations, statements string
	for _, name := range []string{
		"context", "errors", "fmt", "io", "log", "log/slog", "os", "strings", "testing", "time",
		prefix + "client", prefix + "client/clienttest", prefix + "client/compat", prefix + "client/remote", prefix + "client/serverclient",
		prefix + "client/provider", prefix + "client/session", prefix + "client/tools", prefix + "client/tracing", prefix + "contract/abxv1", prefix + "contract/agents", prefix + "contract/conformance",
		prefix + "server", prefix + "server/embedded",
	} {
		if quoted := fmt.Sprintf("%q", name); strings.Contains(given+snippet, path.Base(name)+".") && !strings.Contains(snippet, quoted) {
			imports += "import " + quoted + "\n"
		}
	}
	end := 0
	for _, span := range declaration.FindAllStringIndex(snippet, -1) {
		statements += at(end) + snippet[end:span[0]]
		if text := at(span[0]) + snippet[span[0]:span[1]]; strings.HasPrefix(snippet[span[0]:], "import") {
			imports += text
		} else {
			declarations += text
		}
		end = span[1]
	}
	return "package snippet\n" + imports + given + declarations + "func _() error {" + statements + at(end) + snippet[end:] + "return nil\n}\n"
}

func TestDocsSnippetsCompile(t *testing.T) {
	scratch, overlay := t.TempDir(), map[string]string{}
	overlayFile := filepath.Join(scratch, "overlay.json")
	// `go list -export` compiles as `go build` does, and spares the seconds that linking each program
	// takes. The compiler's -e lifts its limit of ten errors, which unused names could reach.
	args := []string{"list", "-export", "-f={{/* print nothing */}}", "-gcflags=-e", "-overlay", overlayFile}
	for name, page := range pages(t) {
		for _, span := range goBlock.FindAllStringSubmatchIndex(page, -1) {
			dir := fmt.Sprint("snippet", len(overlay))
			source := program(name, 1+strings.Count(page[:span[2]], "\n"), page[span[2]:span[3]])
			if err := os.WriteFile(filepath.Join(scratch, dir), []byte(source), 0o600); err != nil {
				t.Fatal(err)
			}
			overlay[dir+"/snippet.go"], args = filepath.Join(scratch, dir), append(args, "./"+dir)
		}
	}
	if len(overlay) < 2 {
		t.Fatal("the snippets were not found")
	}
	description, _ := json.Marshal(struct{ Replace map[string]string }{overlay})
	if err := os.WriteFile(overlayFile, description, 0o600); err != nil {
		t.Fatal(err)
	}
	build := exec.Command("go", args...)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	if err != nil && len(output) == 0 {
		t.Fatal(err)
	}
	// A fragment may show a result without using it. The README's program is built for real elsewhere.
	harmless := regexp.MustCompile(`^# |^go: downloading |declared and not used|imported and not used`)
	for line := range strings.Lines(string(output)) {
		if !harmless.MatchString(line) {
			t.Error(strings.TrimSpace(line))
		}
	}
}
