package acceptance

import (
	"regexp"
	"testing"

	"github.com/agent-sandbox-go/abx/scripts/internal/repo"
)

func TestTheGuardOfTheRelease(t *testing.T) {
	checkout, err := repo.Current()
	if err != nil {
		t.Fatal(err)
	}
	clone := scratchClone(t)
	clone.with("FROM=" + string(checkout)).sh(`git fetch -q --depth=1 "$FROM" "$(cat .ci/baseline)"`)

	for _, c := range []struct{ name, change, check, want string }{
		{"function", `sed -i 's/func WithUser(/func AsUser(/' client/shell.go`, "api", `WithUser: removed`},
		{"flag", `sed -i '/"no-color"/d' client/cmd/abx/root.go`, "cli", `abx create --no-color: removed`},
		{"proto field", `sed -i '/listener_fd = 8/d' proto/abx/control/v1/control.proto`, "proto", `"listener_fd".* was deleted`},
	} {
		t.Run("fails on a removed "+c.name, func(t *testing.T) {
			clone.t = t
			clone.sh("git reset -q --hard; " + c.change + "; ! git diff --quiet")
			if output, err := clone.try("make check-release CHECKS=" + c.check); err == nil || !regexp.MustCompile(c.want).MatchString(output) {
				t.Errorf("want a failure that says %q, got %v\n%s", c.want, err, output)
			}
		})
	}
}
