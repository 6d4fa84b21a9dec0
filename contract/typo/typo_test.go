package typo_test

import (
	"fmt"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/agent-sandbox-go/abx/contract/typo"
)

func ExampleNearest() {
	providers := []string{"local", "docker", "kubernetes"}
	fmt.Printf("%q %q\n", typo.Nearest("Dokcer", providers), typo.Nearest("my-cloud", providers))
	// Output: "docker" ""
}

func ExampleInKey() {
	fmt.Println(typo.InKey("preset:locked"))
	// Output: put a space after the colon, as in `preset: VALUE`
}

func TestInYAML(t *testing.T) {
	for document, want := range map[string]string{
		"deny: [*.key]":                          "Line 1 has a pattern that starts with *",
		"a: \"*\"\nb: 1\ndeny: [\"x\", *.key]":   "Line 3 has a pattern that starts with *",
		"a: 1\ndeny:\n  - x\n  - **/.ssh":        "Line 4 has a pattern that starts with *",
		"endpoints:\n  *: {enabled: false}":      "Line 2 has a pattern that starts with *",
		"a: 1\nb: 2\ndeny: [*key]":               "Line 3 has a * that refers to no anchor",
		"a: 1\nb: {shell:{enabled: false}}":      "Line 2 has no space after a colon",
		"preset:locked\nversion: 1":              "Line 1 has no space after a colon",
		"a: 1\npreset = locked\nb: 2":            "Line 2 has an =",
		"a: 1\ndeny: [\"C:\\data\"]":             "Line 2 has a backslash",
		"a: 1\ndescription: Note: this is a kit": "Line 2 has a colon inside a value",
		"a: [1":                                  "the brackets from line 1",
	} {
		err := yaml.Unmarshal([]byte(document), new(yaml.Node))
		if err == nil {
			t.Errorf("%q is valid", document)
		} else if _, cure := typo.InYAML([]byte(document), err); !strings.Contains(cure, want) {
			t.Errorf("%q (%v): got %q, want %q", document, err, cure, want)
		}
	}
}

func FuzzInYAML(f *testing.F) {
	f.Add("a: 1\r\rdeny: [*.key]")
	f.Fuzz(func(t *testing.T, document string) {
		typo.InKey(document)
		if err := yaml.Unmarshal([]byte(document), new(yaml.Node)); err != nil {
			if line, cure := typo.InYAML([]byte(document), err); line < 1 || cure == "" {
				t.Errorf("got line %d, %q", line, cure)
			}
		}
	})
}
