package author

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

const maxFiles, maxPathBytes = 64, 200

var (
	// No part starts with a dot. That rules out "..", and also .git, .env and .vscode, which
	// programs on the user's machine obey.
	plainPath = regexp.MustCompile(`^\w([\w.-]*\w)?(/\w([\w.-]*\w)?)*$`)
	// windowsDevice matches the names that are not files on Windows, where the template may be checked out.
	windowsDevice = regexp.MustCompile(`(?i)(^|/)(con|prn|aux|nul|com\d|lpt\d)($|[./])`)
	officialImage = regexp.MustCompile(`^(docker\.io/)?(library/)?[a-z0-9]+([._-][a-z0-9]+)*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?$`)
)

// Draft is a template that a model has written. Its paths stay inside any directory.
type Draft struct {
	Files    map[string]string
	Template *template.Template
	// Check is a shell line that succeeds in a sandbox of the template.
	Check string

	question string
}

func faultf(format string, args ...any) error { return Fault(fmt.Sprintf(format, args...)) }

// parse reads a model's answer. Every error is a [Fault].
func parse(answer, name string) (*Draft, error) {
	// Models put their reasoning, a sentence or a code fence around the object.
	if _, after, found := strings.Cut(answer, "</think>"); found && strings.HasPrefix(strings.TrimSpace(answer), "<think>") {
		answer = after
	}
	var object struct {
		Files           map[string]string
		Check, Question string
	}
	if err := json.NewDecoder(strings.NewReader(answer[max(0, strings.IndexByte(answer, '{')):])).Decode(&object); err != nil {
		return nil, faultf("the answer is not the JSON object that was asked for: %v", err)
	}
	if len(object.Files) == 0 && object.Question != "" {
		return &Draft{question: shorten(object.Question)}, nil
	}
	if err := checkPaths(object.Files); err != nil {
		return nil, err
	}
	t, err := template.Parse(template.FileName, []byte(object.Files[template.FileName]))
	if err == nil {
		err = catalog.CheckName(t.Name)
	}
	switch {
	case err != nil:
		return nil, faultf("%s. %s", contract.AsError(err).Message, contract.AsError(err).Suggestion)
	case name != "" && t.Name != name:
		return nil, faultf("the name in template.yaml must be %q", name)
	case len(t.Aliases) > 0: // one could take the place of a template that the user has
		return nil, Fault("template.yaml may have no aliases")
	case len(t.Warnings) > 0:
		return nil, Fault(strings.Join(t.Warnings, "\n"))
	case strings.TrimSpace(object.Check) == "":
		return nil, Fault(`the answer has no "check"`)
	}
	return &Draft{Files: object.Files, Template: t, Check: object.Check}, nil
}

func checkPaths(files map[string]string) error {
	if len(files) > maxFiles {
		return faultf("there are more than %d files", maxFiles)
	}
	folded := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		lower := strings.ToLower(name)
		switch {
		case len(name) > maxPathBytes || !plainPath.MatchString(name) && name != ".dockerignore" || windowsDevice.MatchString(name):
			return faultf("the path %.200q is not allowed: use a plain relative path in which no part starts with a dot", name)
		case lower == catalog.GoCommands: // it would be compiled outside the sandbox
			return Fault("commands.go is not allowed: write named commands in commands.py")
		case folded[lower]:
			return faultf("two paths differ from %q only in letter case", name)
		}
		folded[lower] = true
	}
	for name := range folded {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if folded[dir] {
				return faultf("%q is both a file and a directory", dir)
			}
		}
	}
	for _, needed := range []string{template.FileName, catalog.Dockerfile} {
		if files[needed] == "" {
			return faultf("the file %s is missing", needed)
		}
	}
	return nil
}

// CheckImage refuses an image that the Dockerfile may not name. An image is fetched outside the
// sandbox, with the user's files, engine and registry logins.
func (j Job) CheckImage(reference string) error {
	scheme, _, _ := strings.Cut(reference, ":")
	switch {
	case j.Base != "" && reference != j.Base:
		return contract.ErrInvalidArgument.Errorf("the image %q is not allowed: use only %s", reference, j.Base)
	case j.Base == "" && (!officialImage.MatchString(reference) || slices.Contains([]string{"oci", "docker-archive", "docker-daemon"}, scheme)):
		return contract.ErrInvalidArgument.Errorf("the image %q is not allowed: use one of Docker's official images", reference)
	}
	return nil
}
