package acceptance

import (
	"regexp"
	"strings"
	"testing"
)

// Above any real release, so that the test holds in every later checkout.
const first, second, third = "v1.900.0", "v1.901.0", "v1.902.0"

func TestRelease(t *testing.T) {
	rebuildsEverything(t)
	clone := scratchClone(t)
	clone.sh(`last=$(grep -o 'v[0-9][^"]*' contract/version.go); [ "$last" = v0.0.0 ] || git tag "contract/$last"`)
	clone.sh("make release VERSION=" + first)
	released := clone.sh("git rev-parse HEAD")
	clone.expect("git status --porcelain; git worktree list | wc -l", "1")
	clone.expect("git tag --points-at HEAD | sed 's|/"+first+"||' | xargs", "client/cmd/abx client/provider/kubernetes client contract server")
	clone.sh("go list work; make tidy TIDY=--workspace") // what these print depends on the module cache
	clone.expect("git status --porcelain", "")

	t.Run("installs", func(t *testing.T) { clone.t = t; testInstalls(t, clone) })

	for _, c := range []struct{ name, change, version, want string }{
		{"no version", "", "", "name the version"},
		{"a malformed version", "", "1.901", "no version"},
		{"the same version", "", first, "does not rise"},
		{"a lower version", "", "v1.899.9", "does not rise"},
		{"a new major version", "", "v2.0.0", "module paths"},
		{"a changed file", "echo >>README.md", second, "dirty"},
		{"an untracked file", "touch stray", second, "dirty"},
		{"a replace", "go mod edit -replace example.com/a=../a server/go.mod; git commit -qam change", second, "server/go.mod has a replace"},
		{"stale generated code", "echo >>docs/reference/errors.md; git commit -qam change", second, "stale"},
		{"a break in the Go API and in the contract", `sed -i 's/func WithUser(/func AsUser(/' client/shell.go
			sed -i 's/listener_fd = 8/listener_fd = 88/' proto/abx/control/v1/control.proto
			make generate; git commit -qam change`, second, `(?s)listener_fd.*WithUser: removed`},
		{"a tag that is taken", "git tag server/" + second, second, "server/" + second},
	} {
		t.Run("refuses "+c.name, func(t *testing.T) {
			clone.t = t
			clone.sh(c.change)
			const state = "git show-ref; git status --porcelain; git worktree list"
			before := clone.sh(state)
			if output, err := clone.try("make release VERSION=" + c.version); err == nil || !regexp.MustCompile(c.want).MatchString(output) {
				t.Errorf("want a refusal that says %q, got %v\n%s", c.want, err, output)
			}
			clone.expect(state, before)
			clone.sh("git reset -q --hard " + released + "; git clean -fq; git update-ref -d refs/tags/server/" + second)
		})
	}

	t.Run("takes additions", func(t *testing.T) {
		clone.t = t
		clone.sh(`printf '\nfunc Added() {}\n' >>client/shell.go
			sed -i 's/^service ControlService {/message AddedRequest {}\nmessage AddedResponse {}\n&\n  rpc Added(AddedRequest) returns (AddedResponse);/' proto/abx/control/v1/control.proto
			sed -i 's/^type Face struct {/&\ncontrolv1connect.UnimplementedControlServiceHandler/' server/internal/face/control/control.go
			make generate; grep -q AddedRequest contract/controlv1/controlv1connect/*.go
			git commit -qam change; make release VERSION=` + second)
		clone.expect("git grep -lF "+first+" -- ':!scripts/acceptance' || true; git tag --points-at HEAD | wc -l", "5")
	})

	t.Run("follows a move to another prefix", func(t *testing.T) {
		clone.t = t
		clone.sh("scripts/set-prefix example.com/moved; git commit -qam move; make release VERSION=" + third)
		clone.expect("grep -c '^example.com/moved/contract "+third+"' server/go.sum", "2")
	})
}

// testInstalls uses a release as its users do: with no workspace, through git.
func testInstalls(t *testing.T, clone place) {
	prefix, user := clone.prefix(), newPlace(t)
	// The scratch release must stay out of the real module cache, which serves everything else.
	user = user.with("GOWORK=off", "GOFLAGS=-modcacherw -trimpath", "GOBIN="+user.dir+"/bin", "GOMODCACHE="+user.dir+"/modules", "GOSUMDB=off",
		"GOPROXY="+user.sh(`echo "file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"`), "GOPRIVATE="+prefix,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+clone.dir+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+prefix,
		"prefix="+prefix, "version="+first, "clone="+clone.dir)

	user.sh(`go install $prefix/client/cmd/abx@$version; go install $prefix/server/cmd/abx-server@$version`)
	user.expect("bin/abx-server version; bin/abx --version | grep -o 'v[0-9].*'", first+"\n"+first)
	mainJob(t, user.dir, "bin")

	user.sh("mkdir app; cd app; go mod init example.com/app\n" +
		"awk '/^```$/ && on {exit} on; /^```go/ {on=1}' $clone/README.md >main.go\n" +
		"go get $prefix/client@$version $prefix/server/embedded@$version; go build")
	ordinaryUser(t, user.dir+"/app").expect("app", "hello from user")

	// The go command checks these sums against what it has fetched.
	for _, module := range strings.Fields("server client client/provider/kubernetes client/cmd/abx") {
		user.expect("go -C $clone/"+module+" list -mod=readonly -deps ./... >/dev/null 2>log || cat log", "")
	}
}
