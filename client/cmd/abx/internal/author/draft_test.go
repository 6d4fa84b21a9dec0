package author

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"testing"
)

func answerWith(name, content string) string {
	files := map[string]string{"template.yaml": "name: kit\n", "Dockerfile": "FROM debian\n"}
	files[name] = content
	encoded, _ := json.Marshal(map[string]any{"files": files, "check": "true"})
	return string(encoded)
}

func TestAnswersAsModelsGiveThem(t *testing.T) {
	plain := answerWith("src/__init__.py", "")
	for _, answer := range []string{plain, "Here it is:\r\n```json\r\n" + plain + "\r\n```\r\nEnjoy {it}.", "<think>{hm}</think>\n" + plain} {
		if draft, err := parse(answer, "kit"); err != nil || len(draft.Files) != 3 {
			t.Errorf("%q: %v", answer, err)
		}
	}
}

func TestFaultyAnswers(t *testing.T) {
	cases := map[string]string{
		"I cannot.": "not the JSON",
		answerWith("Commands.go", "package main"):                "commands.py",
		answerWith("dockerfile", "x"):                            "letter case",
		answerWith("Dockerfile/x", "x"):                          "both a file and",
		answerWith("Dockerfile", ""):                             "is missing",
		answerWith("template.yaml", "name: other"):               `must be "kit"`,
		answerWith("template.yaml", "name: ../kit"):              "name",
		answerWith("template.yaml", "name: kit\nalias: other"):   "no aliases",
		answerWith("template.yaml", "name: kit\nenvs: {A: one}"): "envs",
	}
	for _, path := range []string{"../x", "a/../../x", "/etc/x", `..\x`, "C:x", ".git/config", "a/.env", "", "a/", "nul.txt", "a\n"} {
		cases[answerWith(path, "x")] = "is not allowed"
	}
	for answer, want := range cases {
		_, err := parse(answer, "kit")
		if fault, ok := errors.AsType[Fault](err); !ok || !strings.Contains(string(fault), want) {
			t.Errorf("%s: got %v, want %q", answer, err, want)
		}
	}
}

func TestImagesThatAModelMayName(t *testing.T) {
	for reference, allowed := range map[string]bool{
		"debian": true, "python:3.12-slim": true, "docker.io/library/node:22": true,
		"team/private": false, "localhost:5000/x": false, "registry.example.test/x": false, "docker://debian": false,
		"docker-daemon:mine": false, "oci:images": false, "docker-archive:x.tar": false, "../image": false, "/image": false, " oci:x": false,
	} {
		if err := (Job{}).CheckImage(reference); (err == nil) != allowed {
			t.Errorf("%q: %v", reference, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(answerWith("a/b.txt", "x"))
	f.Add(`{"question": "which?"}`)
	f.Fuzz(func(t *testing.T, answer string) {
		draft, err := parse(answer, "")
		if err != nil {
			return
		}
		for name := range draft.Files {
			if !filepath.IsLocal(name) {
				t.Errorf("%q leaves the directory", name)
			}
		}
	})
}
