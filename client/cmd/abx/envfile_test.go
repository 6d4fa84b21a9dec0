//go:build linux

package main

import (
	"maps"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

const sampleEnvFile = `# a comment
PLAIN=a b
export EXPORTED=1
  SPACED = around   # a note
HASH=a#b
EMPTY=
NOTED= # nothing
DOLLAR=$HOME ${HOME}
SINGLE='a \n "b" # c'
DOUBLE="a\n\"b\" C:\dir" # a note
LINES="one
two"
URL=http://h/?a=b
PASSED
`

func lookupPassed(name string) (string, bool) { return "mine", name == "PASSED" }

func TestEnvFileAsPeopleSaveIt(t *testing.T) {
	want := map[string]string{
		"PLAIN": "a b", "EXPORTED": "1", "SPACED": "around", "HASH": "a#b", "EMPTY": "", "NOTED": "", "DOLLAR": "$HOME ${HOME}",
		"SINGLE": `a \n "b" # c`, "DOUBLE": "a\n\"b\" C:\\dir", "LINES": "one\ntwo", "URL": "http://h/?a=b", "PASSED": "mine",
	}
	windows := strings.ReplaceAll(sampleEnvFile, "\n", "\r\n")
	utf16 := orFail(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows))
	for _, saved := range []string{sampleEnvFile, strings.TrimSpace(sampleEnvFile), "\ufeff" + windows, utf16} {
		path := t.TempDir() + "/vars"
		orFail(0, os.WriteFile(path, []byte(saved), 0o600))
		if got, err := parseEnvFile(orFail(readEnvFile(path)), lookupPassed); err != nil || !maps.Equal(got, want) {
			t.Errorf("%q gave %q, %v", saved[:20], got, err)
		}
	}
	for text, problem := range map[string]string{
		"A=1\n\nB hush": "line 3 is not", "A='hush\nB=2": "line 1 has an unclosed", `A="a" hush`: "text after", "A=1\nhush": "line 2 has no =",
		"A=“hush”": "curly", "A=hush\xe9": "UTF-8", "=hush": "line 1 is not",
	} {
		if _, err := parseEnvFile(text, lookupPassed); err == nil || !strings.Contains(err.Error(), problem) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q gave %v, want %q", text, err, problem)
		}
	}
}

func FuzzEnvFile(f *testing.F) {
	f.Add(sampleEnvFile)
	f.Fuzz(func(t *testing.T, text string) {
		vars, _ := parseEnvFile(text, lookupPassed)
		for name, value := range vars {
			if name == "" || strings.ContainsAny(name, "= \n") || strings.ContainsRune(value, 0) || !utf8.ValidString(value) {
				t.Errorf("%q=%q is no variable", name, value)
			}
		}
	})
}

func TestEnvFileOnCreateAndExec(t *testing.T) {
	t.Parallel()
	first, second := t.TempDir()+"/first", t.TempDir()+"/second"
	orFail(0, os.WriteFile(first, []byte("A=first\nB=first\nC=first\n"), 0o600))
	orFail(0, os.WriteFile(second, []byte("B=second\nC=second\n"), 0o600))
	id := newSandbox(t, "-e", "C=flag", "--env-file", first, "--env-file", second)
	contains(t, abx(t, "exec", id, "echo $A $B $C"), "first second flag")
	contains(t, abx(t, "exec", id, "--env-file", first, "-e", "A=flag", "echo $A $B $C"), "flag first first")
	if got := abxWithInput(t, "", "exec", id, "--env-file", first+".missing", "echo ran"); got.status == 0 || got.stdout != "" || !strings.Contains(got.stderr, "first.missing") {
		t.Errorf("a missing file gave %+v", got)
	}
}
