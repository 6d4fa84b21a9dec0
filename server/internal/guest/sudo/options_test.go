package sudo

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Whatever the options are, a command's own words are passed on untouched.
func FuzzCommandIsATailOfTheArguments(f *testing.F) {
	f.Add("-EH -u root A=1 -n B=2 -- ls -l -- C=3")
	f.Add("- root -c id")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		_, _ = parseSu(args)
		o, err := parseSudo(args)
		if err == nil && !slices.Equal(o.command, args[len(args)-len(o.command):]) {
			t.Errorf("%q runs %q", args, o.command)
		}
	})
}

func TestShellLineKeepsWordsLiteral(t *testing.T) {
	words := []string{"", "a  b", "; echo no", "`id`", "$(id)", "two\nlines", `'"\`, "*", "~", "é\xff"}
	output, err := exec.Command("sh", "-c", shellLine(append([]string{"printf", "%s|"}, words...))).Output()
	if want := strings.Join(words, "|") + "|"; err != nil || string(output) != want {
		t.Errorf("got %q, want %q: %v", output, want, err)
	}
}
