package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	// A text block straight after a shell block is what that block prints on standard output.
	pageBlock = regexp.MustCompile("(?ms)^```(sh|go)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?")
	// A program that the reader is told to save has its path in its first line.
	savedProgram = regexp.MustCompile(`^package main // (\S+)`)
)

// The whole test suite runs elsewhere in CI, so here it is enough that its target exists.
const withoutMakeTest = `make() { if [ "$1" = test ]; then command make -n test; else command make "$@"; fi; }` + "\n"

// TestTheManualRuns types each page's shell blocks into one shell, as a reader would.
func TestTheManualRuns(t *testing.T) {
	origin, reader := scratchClone(t), newPlace(t)
	reader = reader.with("ABX_HOME="+reader.dir+"/state", "GOBIN="+reader.dir+"/bin", "PATH="+reader.dir+"/bin:"+os.Getenv("PATH"),
		// With these, `git clone` takes the public address from the copy of this checkout.
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url."+origin.dir+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+origin.prefix(), "GIT_ALLOW_PROTOCOL=file")
	t.Cleanup(func() { _, _ = reader.try("abx kill --all --yes") })

	for _, name := range []string{"README.md", "README.zh-CN.md", "docs/tutorial.md", "docs/zh/tutorial.md"} {
		page, err := os.ReadFile(filepath.Join(origin.dir, name))
		if err != nil {
			t.Fatal(err)
		}
		// Every page clones to the same path, so that Go compiles the project only once.
		script, wanted := withoutMakeTest+"rm -rf abx *.out\n", map[string]string{}
		for index, block := range pageBlock.FindAllStringSubmatch(string(page), -1) {
			language, code, printed := block[1], block[2], block[3]
			if saved := savedProgram.FindStringSubmatch(code); saved != nil {
				script += fmt.Sprintf("mkdir -p %s; cat >%s <<'PROGRAM'\n%sPROGRAM\n", filepath.Dir(saved[1]), saved[1], code)
			} else if language == "sh" {
				output := fmt.Sprintf("%s/%d.out", reader.dir, index)
				if script += "{\n" + code + "} >" + output + "\n"; printed != "" {
					wanted[output] = printed
				}
			}
		}
		if len(wanted) == 0 {
			t.Errorf("%s shows no output", name)
		}
		reader.sh(script)
		for output, want := range wanted {
			if got := reader.sh("cat " + output); got != strings.TrimSpace(want) {
				t.Errorf("%s shows\n%s\nbut its commands print\n%s", name, want, got)
			}
		}
	}
	mainJob(t, reader.dir, "bin")
}
