package textedit_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/tools/internal/textedit"
)

const program = "package main\n\nfunc add(a, b int) int {\n\treturn a - b\n}\n\nfunc sub(a, b int) int {\n\treturn a - b\n}\n"

func TestReplaceKeepsLineEnds(t *testing.T) {
	for text, want := range map[string]string{"a\nb\n": "1\n2\n", "\ufeffa\r\nb\r\n": "\ufeff1\r\n2\r\n", "x\na\r\nb\xff": "x\n1\r\n2\xff"} {
		if got, count, err := textedit.Replace("f", text, "a\nb", "1\n2", false); got != want || count != 1 {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestReplaceExplainsAMiss(t *testing.T) {
	for _, c := range []struct{ before, after, want string }{
		{"func add(a, b int) int {\n    return a - b\n}", "", `The white space differs. Line 4 is "\treturn a - b", and you gave "    return a - b"`},
		{"func sub(a, b int) int {\n\treturn b - a\n}", "", "     7\tfunc sub(a, b int) int {\n     8\t\treturn a - b\n"},
		{"func sub(x, b int) int {", "", "Line 7 is"},
		{"sub(a,b int)", "", "The white space differs. Line 7 is"},
		{"     4\t\treturn a - b", "", "Leave out the line numbers"},
		{"package old", "package main", "may have been made already"},
		{"import \"os\"\n}", "", "Nothing like it"},
		{"return a - b", "", "lines 4, 8."},
		{"", "", "empty"},
	} {
		if _, _, err := textedit.Replace("f", program, c.before, c.after, false); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v", c.before, err)
		}
	}
	if _, _, err := textedit.Replace("f", strings.Repeat("a", 1<<14), "a", strings.Repeat("b", 1<<14), true); err == nil {
		t.Error("an edit may add 256 MiB")
	}
}

// patched describes what a patch makes of a text, or its error.
func patched(t *testing.T, text, patch string) string {
	files, err := textedit.ParsePatch(patch)
	var all []string
	for i := 0; err == nil && i < len(files); i++ {
		var after string
		after, err = files[i].Apply(t.Context(), text)
		all = append(all, fmt.Sprintf("%s>%s %o %s", files[i].From, files[i].To, files[i].Mode, after))
	}
	if err != nil {
		return err.Error()
	}
	return strings.Join(all, "|")
}

const (
	header   = "--- a/f\n+++ b/f\n"
	envelope = "*** Begin Patch\n*** Update File: f\n"
	end      = "*** End Patch"
)

var patches = []struct{ text, patch, want string }{
	{"a\n\nb\n", "Here it is:\n```diff\n" + header + "@@ -40,1 +40,9 @@\n a\n\n-b\n+c\n\n```\n", "f>f 0 a\n\nc\n"},
	{"\ufeffa \r\nb\r\n", header + "@@\r\n a\r\n+x\r\n", "f>f 0 \ufeffa \r\nx\r\nb\r\n"},
	{"a\nb", header + "@@\n b\n+c\n", "f>f 0 a\nb\nc"},
	{"a\nb\n", "--- f.orig\t2020\n+++ f\t2021\n@@\n-b\n+2\n@@\n-a\n+1\n", "f>f 0 1\n2\n"},
	{"-- a\nb\n", header + "@@ -1 +1 @@\n--- a\n+++ b\n@@ -2 +2 @@\n-b\n+c\n", "f>f 0 ++ b\nc\n"},
	{"", "--- /dev/null\n+++ \"b/\\303\\251 x\"\n@@ -0,0 +1,7 @@\n+a\n--- /dev/null\n+++ g\n@@\n+b\n", ">é x 0 a\n|>g 0 b\n"},
	{"a\n", "diff --git a/f b/dir/g\nrename from f\nrename to dir/g\ndiff --git a/x y b/x y\nold mode 100644\nnew mode 100755\n", "f>dir/g 0 a\n|x y>x y 755 a\n"},
	{program, header + "@@ -9 +9 @@\n-\treturn a - b\n+\tx\n", "func sub(a, b int) int {\n\tx\n"},
	{program, envelope + "*** Move to: g\n@@ func sub\n-\treturn a - b\n+\tx\n" + end, "f>g 0 " + strings.TrimSuffix(program, "return a - b\n}\n") + "x\n}\n"},
	{"a\na\n", envelope + "-a\n+b\n*** End of File\n*** Delete File: g\n" + end, "f>f 0 a\nb\n|g> 0 a\na\n"},
	{"", "*** Begin Patch\n*** Add File: f\n+a\n+\n" + end, ">f 0 a\n\n"},

	{program, header + "@@\n-\treturn a - b\n+\tx\n", "hunk 1 of f matches at the lines 4, 8"},
	{program, header + "@@\n func add(a, b int) int {\n-  return a - b\n", "The white space differs. Line 4"},
	{program, envelope + "@@ func mul\n+x\n" + end, `"func mul", which is not there`},
	{"a\nb\n", header + "@@\n a\n-b\n@@\n-b\n", "overlap at line 2"},
	{"a\nb\n", header + "@@\n-a\nb\n+c\n", `line 6 of the patch, "+c"`},
	{"a\n", envelope + "-a\nb\n" + end, "line 4 of the patch"},
	{"a\n", envelope + "-a\n", "no line `*** End Patch`"},
	{"", "@@\n+a\n", "line 1 of the patch"},
	{"", "please", "names no file"},
	{"", "diff --git a/f b/f\nBinary files a/f and b/f differ\n", "binary"},
	{"", "diff --git a/f b/f\nnew file mode 120000\n", "link"},
	{"", header + strings.Repeat("@@\n+a\n", 1001), "1000 hunks"},
}

func TestPatches(t *testing.T) {
	for _, c := range patches {
		got := patched(t, c.text, c.patch)
		if whole := strings.Contains(c.want, ">"); whole && got != c.want || !strings.Contains(got, c.want) {
			t.Errorf("%q:\ngot  %q\nwant %q", c.patch, got, c.want)
		}
	}
}

func TestWhatGitWritesApplies(t *testing.T) {
	git, dir, random := testbed.Need(t, "git"), t.TempDir(), rand.New(rand.NewPCG(1, 2))
	write := func(name string) string {
		var text strings.Builder
		for range random.IntN(25) {
			text.WriteString([]string{"a\n", "b\n", "a \n", "\n", "-- x\n", "++ y\n", "@@\n"}[random.IntN(7)])
		}
		text.WriteString([]string{"", "", "z"}[random.IntN(3)])
		testbed.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text.String()), 0o600))
		return text.String()
	}
	for i := range 100 {
		before, after := write("f"), write("g")
		diff := exec.Command(git, "diff", "--no-index", "--no-ext-diff", "--no-color", fmt.Sprint("-U", i%4), "f", "g")
		diff.Dir = dir
		patch, _ := diff.Output() // a difference is status 1
		if got := patched(t, before, string(patch)); before != after && got != "f>g 0 "+after {
			t.Fatalf("%q with\n%s\ngot  %q\nwant %q", before, patch, got, after)
		}
	}
}

func FuzzEdits(f *testing.F) {
	for _, c := range patches {
		f.Add(c.text, c.patch)
	}
	f.Fuzz(func(t *testing.T, text, patch string) {
		if patched(t, text, patch) == "" {
			t.Error("neither a file nor an error")
		}
		if got, _, err := textedit.Replace("f", text, patch, patch, true); err == nil && got != text {
			t.Errorf("replacing a text by itself gave %q", got)
		}
	})
}
