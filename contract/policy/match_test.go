package policy_test

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract/policy"
)

func TestGlob(t *testing.T) {
	for _, c := range []struct {
		pattern, text string
		want          bool
	}{
		{"*", "", true}, {"*.key", "a/.b.key", true}, {"*.key", "a.KEY", false}, {"?", "é", true}, {"?", "", false},
		{"[a-c]x", "bx", true}, {"[!a-c]x", "bx", false}, {"[]a]", "]", true}, {"[a", "[a", true}, {`\*`, `\a`, true},
		{strings.Repeat("*a", 30) + "b", strings.Repeat("a", 4000), false},
	} {
		if got := policy.Glob(c.pattern, c.text); got != c.want {
			t.Errorf("Glob(%q, %.20q) = %v", c.pattern, c.text, got)
		}
	}
}

func TestSplitCommand(t *testing.T) {
	for line, want := range map[string][]string{
		" a\t b\r\n":      {"a", "b"},
		`a "" 'b c'd`:     {"a", "", "b cd"},
		`"\"\\\n" '\' \ `: {`"\\n`, `\`, " "},
		`$A * > | #`:      {"$A", "*", ">", "|", "#"},
	} {
		if got, err := policy.SplitCommand(line); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v", line, got, err)
		}
	}
	for _, line := range []string{`a "b`, `a 'b`, `a \`, strings.Repeat("a ", 1<<16+1)} {
		if got, err := policy.SplitCommand(line); err == nil {
			t.Errorf("%.20q: got %d words", line, len(got))
		}
	}
}

func FuzzSplitCommand(f *testing.F) {
	f.Add(`a "b\" c" 'd' \e`)
	f.Fuzz(func(t *testing.T, line string) {
		words, err := policy.SplitCommand(line)
		if err != nil {
			return
		}
		var quoted []string
		for _, word := range words {
			quoted = append(quoted, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
		}
		if again, err := policy.SplitCommand(strings.Join(quoted, " ")); err != nil || !slices.Equal(again, words) {
			t.Fatalf("%q came back as %q, %v", words, again, err)
		}
	})
}

func TestCommandPatterns(t *testing.T) {
	rule := policy.Rule{Params: policy.Params{
		AllowCommands: []string{"git", "tail -n {int} {path}", "cat *.txt", "ls -l -a {path}", "make {word} ...", "rm ..."},
		DenyCommands:  []string{"git push ...", "rm ... -r ..."},
	}}
	for line, want := range map[string]bool{
		"git status": true, "git push": false, "git push origin": false,
		"tail -n 20 /a/log": true, "tail -f /a/log": false, "tail -n x /a/log": false, "tail -n 2 -f": false,
		"cat a.txt": true, "cat ../a.txt": false, "cat -a.txt": false, "cat a.txt b.txt": false,
		"ls -l -a d": true, "ls -la d": false,
		"make all A=1": true, "make": false, "make -f x": false,
		"rm -f a": true, "rm -fr a": false, "sh": false,
	} {
		words := strings.Fields(line)
		_, err := rule.CheckCommand(policy.Program{Names: words[:1], Trusted: words[:1]}, words[1:])
		if (err == nil) != want {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestDenyPatterns(t *testing.T) {
	rules := policy.Paths{Deny: []string{"*.key", "/w/*/priv", "**/conf/db", "**/.ssh"}}
	for name, want := range map[string]bool{
		"/w/a.key": true, "/w/b.key/c": true, "/w/x/priv/f": true, "/w/x/y/priv": true, "/w/conf/db/x": true, "/h/.ssh/id": true,
		"/proc/1": true, "/dev": true, "/w/myconf/db": false, "/w/x/private": false, "/devices": false, "/": false,
	} {
		if got := rules.Denies(name); got != want {
			t.Errorf("Denies(%s) = %v", name, got)
		}
	}
}

func FuzzDenyPatterns(f *testing.F) {
	f.Add("**/conf/d[a-c]", "/w/conf/db", "x")
	f.Fuzz(func(t *testing.T, pattern, name, child string) {
		name = path.Clean("/" + name)
		below := path.Join(name, path.Clean("/"+child))
		if rules := (policy.Paths{Deny: []string{pattern}}); name != "/" && rules.Denies(name) && !rules.Denies(below) {
			t.Fatalf("%q denies %q but not %q", pattern, name, below)
		}
	})
}

func TestExtensions(t *testing.T) {
	rule := policy.Rule{Params: policy.Params{AllowExtensions: []string{".GZ", ""}}}
	for name, want := range map[string]bool{"/a.tar.gz": true, "/.bashrc": true, "/d.x/Makefile": true, "/a.gz.sh": false} {
		if err := rule.CheckExtension(name); (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
}
