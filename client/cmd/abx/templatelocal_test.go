//go:build linux

package main

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// oneIDEnv is set in the run of these tests as a user who has no subordinate ids.
const oneIDEnv = "ABX_TEST_ONE_ID"

// busyboxStage begins most Dockerfiles here. Its context is that of newProject.
const busyboxStage = `FROM scratch AS base
COPY busybox /usr/bin/
RUN ["/usr/bin/busybox", "sh", "-c", "busybox --install -s /usr/bin && ln -s /usr/bin /bin && mkdir -m 1777 /tmp"]
COPY <<EOF /etc/passwd
root:x:0:0::/root:/bin/sh
app:x:1000:1001::/home/app:/bin/sh
EOF
COPY <<EOF /etc/group
root:x:0:
app:x:1001:
staff:x:50:app
EOF
`

// withoutEngine gives a test a home of its own, on a machine where no container engine answers.
func withoutEngine(t *testing.T) {
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(t.TempDir(), "none"))
	t.Setenv("ABX_DOCKER_HOST", "")
	buildHome(t)
}

func buildHome(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	// An ordinary user cannot otherwise remove the files of subordinate ids.
	t.Cleanup(func() {
		run(context.Background(), []string{"image", "prune", "--yes"}, strings.NewReader(""), io.Discard, t.Output())
	})
}

func newProject(t *testing.T, dockerfile string) string {
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		testbed.Missing(t, "install busybox-static")
	}
	dir := t.TempDir()
	testbed.Check(t, os.WriteFile(dir+"/busybox", []byte(fileText(busybox)), 0o755))
	putFile(t, dir+"/template.yaml", "name: made\n")
	putFile(t, dir+"/Dockerfile", dockerfile)
	return dir
}

func needAccounts(t *testing.T) {
	if os.Geteuid() != 0 && fileText("/etc/subuid") == "" {
		testbed.Missing(t, "this user has no subordinate ids")
	}
}

type builtFile struct {
	*tar.Header
	text string
}

// readBuilt reads the image that a build has printed, with another library than wrote it.
func readBuilt(t *testing.T, reference string) (v1.Config, map[string]builtFile) {
	t.Helper()
	index, err := layout.ImageIndexFromPath(strings.TrimPrefix(strings.TrimSpace(reference), "oci:"))
	testbed.Check(t, err)
	listed, err := index.IndexManifest()
	testbed.Check(t, err)
	image, err := index.Image(listed.Manifests[0].Digest)
	testbed.Check(t, err)
	testbed.Check(t, validate.Image(image, validate.Fast))
	config, err := image.ConfigFile()
	testbed.Check(t, err)
	content := mutate.Extract(image)
	defer content.Close()
	files := map[string]builtFile{}
	for archive := tar.NewReader(content); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return config.Config, files
		}
		testbed.Check(t, err)
		text, err := io.ReadAll(io.LimitReader(archive, 4096))
		testbed.Check(t, err)
		files[filepath.Join("/", header.Name)] = builtFile{header, string(text)}
	}
}

// expectFiles takes "UID:GID MODE TEXT" for each path, or "" for one that must be missing.
func expectFiles(t *testing.T, files map[string]builtFile, want map[string]string) {
	t.Helper()
	for name, description := range want {
		var got string
		if f, ok := files[name]; ok {
			got = strings.TrimSpace(fmt.Sprintf("%d:%d %o %s%s", f.Uid, f.Gid, f.Mode, f.text, f.Linkname))
		}
		if got != description {
			t.Errorf("%s is %q, want %q", name, got, description)
		}
	}
}

// accountsDockerfile has what only real accounts can make, and deletes files of an earlier layer.
const accountsDockerfile = busyboxStage + `RUN mkdir -p /home/app /old/deep /swapped && touch /old/deep/file /swapped/before /gone && chown app:app /home/app
RUN <<EOF
set -e
rm -r /old /gone /swapped
mkdir /swapped && touch /swapped/after
echo tool >/tool && chown 0:50 /tool && chmod 6755 /tool
echo private >/private && chown 33:33 /private && chmod 600 /private && ln /private /same
sleep 1000 &
EOF
USER app
WORKDIR /home/app/work
RUN echo "$(id -u) $(id -G) $HOME" >who && ! cat /private 2>/dev/null && echo said >/dev/stderr
CMD ["cat", "who"]
`

const accountsProbe = `stat -c '%u:%g %a %h' /tool /same who; ls /swapped; ls -d /old /gone 2>/dev/null; cat who`

const accountsProbed = "0:50 6755 1\n33:33 600 2\n1000:1001 644 1\nafter\n1000 1001 50 /home/app"

func TestLocalBuildKeepsOwnersAndDeletions(t *testing.T) {
	needAccounts(t)
	withoutEngine(t)
	got := abxWithInput(t, "", "template", "build", newProject(t, accountsDockerfile))
	if contains(t, got.stderr, "No container engine answers", "\nsaid\n"); got.status != 0 {
		t.Fatalf("got %+v", got)
	}
	_, files := readBuilt(t, got.stdout)
	for name := range files {
		if strings.Contains(name, "abx") && !strings.HasPrefix(name, "/usr/local/bin/") || strings.Contains(name, "sudo") {
			t.Errorf("the image has %s of the sandbox's", name)
		}
	}
	expectFiles(t, files, map[string]string{
		"/etc/hosts": "", "/etc/resolv.conf": "", "/etc/shadow": "", "/home/user": "", "/proc": "", "/home/app/work": "1000:1001 755",
		"/etc/group": "0:0 644 root:x:0:\napp:x:1001:\nstaff:x:50:app",
	})
	if got := abx(t, "exec", newSandbox(t, "--template", "made", "--accounts"), accountsProbe); got != accountsProbed {
		t.Errorf("with accounts, got %q", got)
	}
	if got := abx(t, "exec", newSandbox(t, "--template", "made"), "id -un; ls /swapped; cat who"); got != "app\nafter\n1000 1001 50 /home/app" {
		t.Errorf("without accounts, got %q", got)
	}
}

func TestLocalBuildWithOneID(t *testing.T) {
	if os.Getenv(oneIDEnv) == "" {
		t.Skip("TestBuildingAsAnOrdinaryUser runs this")
	}
	withoutEngine(t)
	dir := newProject(t, busyboxStage+`COPY --chown=33:33 template.yaml /data/
RUN mv /etc/passwd /aside
RUN mv /aside /etc/passwd && touch /data/roots
USER app
RUN id -u >/data/apps
`)
	got := abxWithInput(t, "", "template", "build", dir)
	if contains(t, got.stderr, "RUN has one id", "usermod --add-subuids"); got.status != 0 {
		t.Fatalf("got %+v", got)
	}
	_, files := readBuilt(t, got.stdout)
	expectFiles(t, files, map[string]string{"/data": "33:33 755", "/data/roots": "0:0 644", "/data/apps": "1000:1001 644 0"})
	if got := abx(t, "exec", newSandbox(t, "--template", "made"), "id -un"); got != "app" {
		t.Errorf("got %q", got)
	}
}

const everyInstruction = "# syntax=docker/dockerfile:1\nARG FROM=base GREETING=hello\n" + busyboxStage + `
FROM ${FROM} AS builder
RUN mkdir -p /out/sub && echo built >/out/sub/a && chmod 700 /out/sub && ln -s /out/sub /link
FROM base AS unused
RUN false
FROM base
ARG GREETING
ARG WHO=nobody UNSET
ENV A=1 TEXT="$GREETING, ${WHO}" B=${UNSET:-fallback}
ENV A=2 C=$A
WORKDIR /app
WORKDIR src
COPY docs/*.txt none* ./
COPY --chown=app --chmod=u+x docs/a.txt tools/run
COPY --chown=7 --chmod=640 docs/a.txt /bin/
COPY docs /docs
COPY --from=builder /link /copied
COPY --from=1 /out/sub/a /tmp
ADD packed.tar.gz /
ADD docs/a.txt /added
COPY <<-EOF <<'RAW' /notes/
	"$TEXT"
	EOF
$TEXT
RAW
RUN echo "$WHO $PWD" >/shell-form
RUN <<EOF
#!/bin/awk -f
BEGIN { print "awk" >"/program" }
EOF
RUN cat <<ONE >/one && cat <<TWO >/two
first $A
ONE
second
TWO
RUN --mount=source=docs/b.txt,target=/new/b --mount=type=tmpfs,target=/docs cat /new/b >/bound; touch /docs/lost
SHELL ["/bin/env", "VIA=shell", "/bin/sh", "-c"]
RUN echo $VIA $(ls /docs) >/via
LABEL team=$WHO
EXPOSE 80 53/udp
VOLUME /data
STOPSIGNAL SIGINT
HEALTHCHECK --retries=2 CMD ["true"]
CMD ["arg"]
ENTRYPOINT ["echo"]
`

func TestLocalBuildInstructions(t *testing.T) {
	withoutEngine(t)
	// As a Windows editor saves it.
	dir := newProject(t, "\ufeff"+strings.ReplaceAll(everyInstruction, "\n", "\r\n"))
	putFile(t, dir+"/.dockerignore", "\ufeff**/*.key\r\ndocs/private\r\n!docs/private/kept\r\n")
	putFile(t, dir+"/template.yaml", `{name: made, env: {AWKWARD: "a \"b\" $HOME \\ 'c'\nRUN false"}}`)
	for name, text := range map[string]string{"docs/a.txt": "a", "docs/b.txt": "b", "docs/x.key": "", "docs/private/lost": "", "docs/private/kept": "k", "tmp/packed": "p"} {
		testbed.Check(t, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755))
		testbed.Check(t, os.WriteFile(dir+"/"+name, []byte(text), 0o644))
		testbed.Check(t, os.Chmod(dir+"/"+name, 0o644)) // whatever the umask
	}
	testbed.Check(t, exec.Command("tar", "-C", dir, "--owner=5", "--group=6", "-czf", dir+"/packed.tar.gz", "tmp/packed").Run())

	config, files := readBuilt(t, abx(t, "template", "build", dir, "--builder", "local", "--build-arg", "WHO=Ann"))
	expectFiles(t, files, map[string]string{
		"/app/src/a.txt": "0:0 644 a", "/app/src/b.txt": "0:0 644 b", "/app/src/tools": "1000:1001 755", "/app/src/tools/run": "1000:1001 744 a",
		"/usr/bin/a.txt": "7:7 640 a", "/bin": "0:0 777 /usr/bin",
		"/docs/x.key": "", "/docs/private/lost": "", "/docs/private/kept": "0:0 644 k",
		"/copied": "0:0 700", "/copied/a": "0:0 644 built", "/tmp/a": "0:0 644 built", "/out": "",
		"/tmp": "0:0 1777", "/tmp/packed": "5:6 644 p", "/added": "0:0 644 a",
		"/notes/EOF": `0:0 644 "hello, Ann"`, "/notes/RAW": "0:0 644 $TEXT",
		"/shell-form": "0:0 644 Ann /app/src", "/program": "0:0 644 awk", "/one": "0:0 644 first 2", "/two": "0:0 644 second",
		"/bound": "0:0 644 b", "/new": "", "/docs/lost": "", "/via": "0:0 644 shell a.txt b.txt private",
	})
	if got, want := strings.Join(config.Env[1:], "|"), "A=2|TEXT=hello, Ann|B=fallback|C=1|AWKWARD="+awkwardText; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	got := fmt.Sprintln(config.Labels["team"], config.ExposedPorts, config.Volumes, config.StopSignal, config.Healthcheck.Test, config.Entrypoint, config.Cmd)
	if want := "Ann map[53/udp:{} 80/tcp:{}] map[/data:{}] SIGINT [CMD true] [echo] [arg]\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	_, files = readBuilt(t, abx(t, "template", "build", dir, "--builder", "local", "--target", "builder"))
	expectFiles(t, files, map[string]string{"/out/sub/a": "0:0 644 built", "/app": ""})
}

func TestLocalBuildCache(t *testing.T) {
	withoutEngine(t)
	dir := newProject(t, busyboxStage+`RUN cat /proc/sys/kernel/random/uuid >/first
ARG VERSION
COPY input /
RUN --mount=type=cache,target=/cache echo -n x >>/cache/runs && cp /cache/runs /runs
`)
	putFile(t, dir+"/input", "1")
	var first string
	build := func(wantRuns string, wantSameFirst bool, flags ...string) string {
		t.Helper()
		image := abx(t, append([]string{"template", "build", dir, "--builder=local"}, flags...)...)
		_, files := readBuilt(t, image)
		if files["/runs"].text != wantRuns || (files["/first"].text == first) != wantSameFirst {
			t.Errorf("%q: the last step has run %q, and the first gave %q after %q", flags, files["/runs"].text, files["/first"].text, first)
		}
		first = files["/first"].text
		return image
	}
	previous := build("x", false)
	testbed.Check(t, exec.Command("touch", "-d", "2001-01-01", dir+"/input").Run())
	if again := build("x", true); again != previous {
		t.Errorf("the same files gave %s and then %s", previous, again)
	}
	putFile(t, dir+"/input", "2")
	build("xx", true)
	build("xxx", true, "--build-arg", "VERSION=2")
	current := build("x", false, "--no-cache")

	removed := abx(t, "template", "prune", "--yes")
	if contains(t, removed, "cache-v1", strings.TrimPrefix(previous, "oci:")); strings.Contains(removed, filepath.Base(current)) {
		t.Errorf("the template's own image was pruned:\n%s", removed)
	}
	readBuilt(t, current)

	// Builds that start together fill one cold cache.
	var results [3]outcome
	var builds sync.WaitGroup
	for i := range results {
		builds.Go(func() { results[i] = abxWithInput(t, "", "template", "build", dir, "--builder=local") })
	}
	builds.Wait()
	for _, result := range results {
		if result.status != 0 {
			t.Fatalf("got %+v", result)
		}
		if _, files := readBuilt(t, result.stdout); files["/first"].text == first || files["/runs"].text == "" {
			t.Errorf("after a prune, got %q and %q", files["/first"].text, files["/runs"].text)
		}
	}
}

func TestLocalBuildRefusesBeforeAnythingRuns(t *testing.T) {
	withoutEngine(t)
	dir := newProject(t, "")
	growing := "ENV A=" + strings.Repeat("a", 2000) + "\nENV A=" + strings.Repeat("$A", 2000)
	for line, want := range map[string]string{
		"ONBUILD RUN true":                    "line 3: the local builder does not support ONBUILD",
		"RUN --mount=type=secret,id=a true":   "line 3: the local builder does not support RUN --mount=type=secret",
		"RUN --security=insecure true":        "line 3: the local builder does not support RUN --security",
		"RUN --network=host true":             "line 3: the local builder does not support RUN --network=host",
		"COPY --parents busybox /":            "line 3: the local builder does not support COPY --parents",
		"ADD http://127.0.0.1:1/a /":          "line 3: the local builder does not support ADD of a URL",
		"FROM --platform=linux/s390x scratch": "line 3: the local builder does not support the platform linux/s390x",
		"COPY --chwon=1 busybox /":            "line 3: unknown flag: --chwon",
		"RUNN true":                           "line 3: unknown instruction: RUNN",
		"COPY missing /":                      "line 3: missing is not in the build context",
		"COPY --chmod=rwx busybox /":          "line 3: --chmod=rwx",
		"COPY --from=0 a b":                   "line 3: 0 is not an earlier stage",
		"EXPOSE http":                         "line 3: EXPOSE",
		growing:                               "line 4: variables may add 1 MiB",
	} {
		putFile(t, dir+"/Dockerfile", "FROM scratch\nRUN [\"never\"]\n"+line)
		got := abxWithInput(t, "", "template", "build", dir, "--builder", "local")
		if contains(t, got.stderr, want); got.status == 0 || strings.Contains(got.stderr, "never") {
			t.Errorf("%.40q: got %+v", line, got)
		}
	}
	putFile(t, dir+"/Dockerfile", "FROM scratch\nRUN [\"never\"]\n")
	refused(t, exitUsage, "no stage", "template", "build", dir, "--builder", "local", "--target", "third")
	refused(t, exitUsage, "--builder local", "template", "build", dir, "--builder", "lokal")
	refused(t, exitUsage, "--allow is empty", "template", "build", dir, "--allow=")
	refused(t, exitFailure, "--builder local", "template", "build", dir, "--builder", "docker", "--no-network")
	putFile(t, dir+"/.dockerignore", "\xff\xfea\x00")
	refused(t, exitFailure, "UTF-16", "template", "build", dir, "--builder", "local")
}

func TestLocalBuildShowsAFailingRun(t *testing.T) {
	withoutEngine(t)
	dir := newProject(t, busyboxStage+"RUN echo $((6*7)) went wrong; \\\n exit 3\n")
	for _, quiet := range []string{"--quiet=false", "--quiet"} {
		got := abxWithInput(t, "", "template", "build", dir, "--builder=local", quiet)
		if contains(t, got.stderr, "Dockerfile, line 13", "exit status 3", "42 went wrong"); got.status != exitFailure {
			t.Errorf("got %+v", got)
		}
	}
	// The limit ends the build wherever it is, which is in this RUN unless the machine is very slow.
	putFile(t, dir+"/Dockerfile", busyboxStage+"RUN sleep 1000\n")
	refused(t, exitTimeout, "", "template", "build", dir, "--builder=local", "--timeout=700ms")
	if left := abx(t, "list", "--json"); left != "[]" {
		t.Errorf("left: %s", left)
	}
}

func TestLocalBuildStaysInsideItsContext(t *testing.T) {
	withoutEngine(t)
	dir, outside := newProject(t, ""), t.TempDir()
	putFile(t, outside+"/secret", "FROM scratch")
	relative, err := filepath.Rel(dir, outside)
	testbed.Check(t, err)
	testbed.Check(t, os.Symlink(outside, dir+"/absolute"))
	testbed.Check(t, os.Symlink(relative, dir+"/relative"))
	linked := busyboxStage + "RUN ln -s " + outside + " /out\n"
	for dockerfile, want := range map[string]string{
		"FROM scratch\nCOPY absolute/secret /":                  "not in the build context",
		"FROM scratch\nADD relative/secret /":                   "not in the build context",
		"FROM scratch\nCOPY " + relative + "/secret /":          "not in the build context",
		linked + "RUN --mount=source=absolute,target=/in true":  "not in the build context",
		linked + "FROM scratch\nCOPY --from=base /out/secret /": "has no /out/secret",
	} {
		putFile(t, dir+"/Dockerfile", dockerfile)
		refused(t, exitFailure, want, "template", "build", dir, "--builder=local")
	}

	// Whatever is written through a link lands in the image.
	testbed.Check(t, exec.Command("tar", "-C", dir, "-P", "--transform=s|^|../../out/packed-|", "-cf", dir+"/up.tar", "template.yaml").Run())
	putFile(t, dir+"/Dockerfile", linked+"COPY template.yaml /out/\nADD up.tar /\nCOPY . /all\nRUN echo run >/out/run; ls /out/ >/seen\n")
	_, files := readBuilt(t, abx(t, "template", "build", dir, "--builder=local"))
	expectFiles(t, files, map[string]string{"/seen": "0:0 644 packed-template.yaml\nrun\ntemplate.yaml", "/all/absolute": "0:0 777 " + outside})
	if entries, _ := os.ReadDir(outside); len(entries) != 1 {
		t.Errorf("the host's directory has %v", entries)
	}

	for _, name := range []string{"Dockerfile", "commands.py"} {
		testbed.Check(t, os.RemoveAll(dir+"/"+name))
		testbed.Check(t, os.Symlink(outside+"/secret", dir+"/"+name))
		refused(t, exitFailure, "cannot read "+name, "template", "build", dir, "--builder=local")
	}
}

func TestLocalBuildNetworkAndRegistry(t *testing.T) {
	withoutEngine(t)
	hub := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer hub.Close()
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "package") }))
	defer mirror.Close()
	fetch, port := "wget -Y off -q -O /fetched "+mirror.URL, mirror.URL[strings.LastIndex(mirror.URL, ":")+1:]
	dir := newProject(t, busyboxStage+"RUN --network=none ! "+fetch+"\nRUN "+fetch+"\n")
	putFile(t, dir+"/template.yaml", "name: made\nserver: {preset: read-only}\nstart_cmd: exit 1\nready_cmd: exit 1\n")
	pushed := abx(t, "template", "deploy", dir, "--host-port", port, "--registry", hub.Listener.Addr().String()+"/team")

	// The policy and the commands of a base that is a template are for its sandboxes, and not for a build.
	child := newProject(t, "FROM "+pushed+"\nRUN cp /fetched /again\nRUN echo $HTTP_PROXY$http_proxy >/proxy\n")
	built := abx(t, "template", "build", child, "--build-arg", "HTTP_PROXY=mine")
	hub.Close()
	_, files := readBuilt(t, built)
	expectFiles(t, files, map[string]string{"/again": "0:0 644 package", "/proxy": "0:0 644 mine"})
	if again := abx(t, "template", "build", child); again != built {
		t.Errorf("without the registry, got %s after %s", again, built)
	}

	putFile(t, child+"/Dockerfile", "FROM scratch\nCOPY --from="+built+" /again /third\n")
	_, files = readBuilt(t, abx(t, "template", "build", child))
	expectFiles(t, files, map[string]string{"/third": "0:0 644 package"})
}

// The builder takes other paths for root, so root runs its tests again as nobody: with subordinate
// ids and without. The tables that grant them are replaced only in a mount namespace of that run.
func TestBuildingAsAnOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("these tests are running as one")
	}
	self, err := os.Executable()
	testbed.Check(t, err)
	for _, c := range []struct{ name, table, oneID, tests string }{
		{"subordinate ids", "nobody:300000:65536\n", "", "TestLocalBuildKeepsOwnersAndDeletions"},
		{"one id", "", "1", "TestLocalBuildWithOneID|TestLocalBuildInstructions"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir, err := os.MkdirTemp("", "abx-user")
			testbed.Check(t, err)
			defer os.RemoveAll(dir)
			testbed.Check(t, os.Chown(dir, 65534, 65534))
			testbed.Check(t, os.WriteFile(dir+"/table", []byte(c.table), 0o644))
			const script = `cp "$0" tests && mount --bind table /etc/subuid && mount --bind table /etc/subgid &&
				exec setpriv --reuid=65534 --regid=65534 --clear-groups ./tests -test.v -test.run "$1"`
			cmd := exec.CommandContext(t.Context(), "sh", "-c", script, self, c.tests)
			cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
			cmd.Env = append(os.Environ(), "PATH=/usr/bin:/bin", "HOME="+dir, "USER=nobody", "TMPDIR="+dir, oneIDEnv+"="+c.oneID)
			output, err := cmd.CombinedOutput()
			if err != nil || strings.Count(string(output), "--- PASS") != 1+strings.Count(c.tests, "|") {
				t.Fatalf("%v\n%s", err, output)
			}
		})
	}
}

func TestOnDockerLocalBuildRuns(t *testing.T) {
	base := testbed.Image(t, testbed.DockerImageEnv)
	needAccounts(t)
	buildHome(t)
	const tag = "abx-template/made:1.0.0"
	removeImage(t, tag)
	docker := func(script string, args ...string) string {
		t.Helper()
		output, err := exec.Command("sh", append([]string{"-c", script, "sh"}, args...)...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", script, err, output)
		}
		return strings.TrimSpace(string(output))
	}
	dir := newProject(t, accountsDockerfile+"COPY --from=docker-daemon:"+base+" /bin/sh /from-docker\n")
	built := abx(t, "template", "build", dir, "--builder", "local")
	docker(`tar -C "$1" -c . | docker load`, strings.TrimPrefix(built, "oci:"))
	if got := docker(`docker run --rm --network none "$1" sh -c "$2"`, tag, accountsProbe+"; test -s /from-docker"); got != accountsProbed {
		t.Errorf("got %q", got)
	}
	// The provider loads an image that the engine lacks.
	docker(`docker rmi "$1"`, tag)
	if got := abx(t, "exec", newSandbox(t, "--provider", "docker", "--template", "made"), accountsProbe); got != accountsProbed {
		t.Errorf("got %q", got)
	}
}

func TestOnDockerBuildTakesATargetAndNoCache(t *testing.T) {
	base := testbed.Image(t, testbed.DockerImageEnv)
	buildHome(t)
	removeImage(t, "abx-template/made:1.0.0")
	dir := newProject(t, "FROM "+base+" AS first\nRUN echo $((6*7))-ran\nFROM first\nRUN false\n")
	for range 2 {
		got := abxWithInput(t, "", "template", "build", dir, "--builder", "docker", "--target", "first", "--no-cache")
		if contains(t, got.stderr, "42-ran"); got.status != 0 {
			t.Fatalf("got %+v", got)
		}
	}
}
