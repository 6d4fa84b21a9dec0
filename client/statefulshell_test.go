package client_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/agent-sandbox-go/abx/client"
	_ "github.com/agent-sandbox-go/abx/client/image"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

type shellStep struct {
	line, stdout string
	status       int
	// stderr is a part of standard error, which is otherwise empty.
	stderr string
}

func playShell(t *testing.T, shell *client.Shell, steps ...shellStep) {
	t.Helper()
	for _, step := range steps {
		got, err := shell.Run(t.Context(), step.line)
		if stderr := string(got.Stderr); err != nil || string(got.Stdout) != step.stdout || got.ExitCode != step.status ||
			!strings.Contains(stderr, step.stderr) || step.stderr == "" && stderr != "" || strings.Contains(stderr, "__abx") {
			t.Errorf("%s: status %d, %q, %q, %v", step.line, got.ExitCode, got.Stdout, got.Stderr, err)
		}
	}
}

// eachShell runs a test with bash, with the host's sh, and in an image whose only shell is BusyBox's.
func eachShell(t *testing.T, test func(*testing.T, *client.Sandbox)) {
	t.Parallel()
	t.Run("bash", func(t *testing.T) { test(t, create(t, client.Spec{})) })
	t.Run("sh", func(t *testing.T) {
		sb := create(t, client.Spec{})
		client.ForgetBash(sb)
		test(t, sb)
	})
	t.Run("busybox", func(t *testing.T) {
		test(t, create(t, client.Spec{Image: busyboxImage(t, "sh cat env mkdir rmdir setsid sleep tr seq")}))
	})
}

func busyboxImage(t *testing.T, applets string) string {
	program := must(os.ReadFile(testbed.Need(t, "busybox")))
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	check(t, archive.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))}))
	must(archive.Write(program))
	for applet := range strings.FieldsSeq(applets) {
		check(t, archive.WriteHeader(&tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
	}
	check(t, archive.Close())
	image := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH}))
	dir := t.TempDir()
	layer := static.NewLayer(files.Bytes(), types.OCIUncompressedLayer)
	check(t, must(layout.Write(dir, empty.Index)).AppendImage(must(mutate.AppendLayers(image, layer))))
	return dir
}

func TestShellKeepsItsState(t *testing.T) {
	eachShell(t, func(t *testing.T, sb *client.Sandbox) {
		shell := sb.NewShell(client.WithDir("/tmp"), client.WithEnv("GIVEN=1"))
		playShell(t, shell,
			shellStep{line: `echo $PWD $GIVEN $#; mkdir "a 'b"; cd "a 'b"; export A=1; B="two
'✓' \$(x) $(printf '\377')"; unset GIVEN HOME; umask 027`, stdout: "/tmp 1 0\n"},
			shellStep{line: `echo "$PWD|$B|${GIVEN-gone}|${HOME-gone}"; sh -c 'echo $A$B'; umask`, stdout: "/tmp/a 'b|two\n'✓' $(x) \xff|gone|gone\n1\n0027\n"},
			shellStep{line: "cd - >/dev/null; A=2; exit 7", status: 7},
			shellStep{line: "echo $? $PWD $A", stdout: "7 /tmp 2\n"},
			shellStep{line: "echo 'unclosed", status: 2, stderr: "sh: "},
			shellStep{line: "cat <<EOF\n$A\nEOF\ncat; nosuchprog", stdout: "2\n", status: 127, stderr: "nosuchprog"},
			shellStep{line: "set -eu; A=3; false; A=4", status: 1},
			shellStep{line: "false; echo $A$UNSET; trap 'echo bye' EXIT; A=5", stdout: "3\nbye\n"},
			shellStep{line: "exec >/dev/null 2>&1; A=$A.6; PATH=/none:$PATH; IFS=:"},
			shellStep{line: "set -x; A=$A.7", stderr: "A=5.6.7"},
			shellStep{line: "A=lost; exec sh -c 'exit 3'", status: 3},
			shellStep{line: "A=lost; kill -9 $$", status: 137},
			shellStep{line: `printf '%s\377' "$A$IFS"; printf 'e\377' >&2; unset IFS`, stdout: "5.6.7:\xff", stderr: "e\xff"},
			shellStep{line: "unset PWD; readonly TMOUT=0; A=8"},
			shellStep{line: "echo $PWD $A", stdout: "/tmp 8\n"},
			shellStep{line: "BIG=$(seq 3000); mkdir gone; cd gone; rmdir ../gone"},
			shellStep{line: "echo ran", status: 1, stderr: "/tmp/gone can no longer be entered"},
			shellStep{line: `cd /tmp; [ "$BIG" = "$(seq 3000)" ]`},
			shellStep{line: ""},
		)
		if got := must(shell.Run(t.Context(), "cat", client.WithStdin(strings.NewReader("in\x00put")))); string(got.Stdout) != "in\x00put" || shell.Dir() != "/tmp" {
			t.Errorf("got %q in %s", got.Stdout, shell.Dir())
		}
		playShell(t, sb.NewShell(), shellStep{line: "echo ${A-its own}", stdout: "its own\n"})
	})
}

func TestShellKeepsWhatOnlyBashHas(t *testing.T) {
	t.Parallel()
	playShell(t, create(t, client.Spec{}).NewShell(),
		shellStep{line: "shopt -s extglob\n" + `f() { case $1 in a | @(b|c)) echo "f $1";; esac; }; export -f f; shopt -u extglob; shopt -s nullglob
			declare -A map=([k]='v w'); list=(1 '2 3'); readonly R=1; alias hi='echo hello'; cd /usr; pushd /tmp >/dev/null; pushd / >/dev/null
			printf() { echo mine; }; cd() { echo mine; }; alias unset=false`},
		shellStep{line: `f a; hi "${map[k]}" "${list[1]}" none* $R; dirs; shopt -q extglob || printf`, stdout: "f a\nhello v w 2 3 1\n/ /tmp /usr\nmine\n"},
		shellStep{line: "popd; declare -F f; unalias hi", stdout: "/tmp /usr\nf\n"},
		shellStep{line: ":\nhi", status: 127, stderr: "bash: line 2: hi: command not found"},
	)
}

func TestShellTimeoutKillsOnlyItsLine(t *testing.T) {
	eachShell(t, func(t *testing.T, sb *client.Sandbox) {
		shell := sb.NewShell()
		playShell(t, shell, shellStep{line: "cd /tmp; A=1; sleep 601 &"})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		ended := make(chan error)
		go func() {
			result, err := shell.Run(ctx, "cd /; A=2; echo so far; setsid sleep 602 & (env -i setsid sleep 602 &); while :; do sleep 602; done")
			if string(result.Stdout) != "so far\n" {
				t.Errorf("the output was %q", result.Stdout)
			}
			ended <- err
		}()
		testbed.Eventually(t, "the line runs", func() bool { return running(t, sb, "sleep 602") == 3 })
		cancel()
		expectError(t, <-ended, client.ErrCanceled)

		ctx, cancel = context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err := shell.Run(ctx, "cd /; A=3; while :; do :; done")
		expectError(t, err, client.ErrTimeout)
		playShell(t, shell, shellStep{line: "echo $PWD $A", stdout: "/tmp 1\n"})
		if earlier, own := running(t, sb, "sleep 601"), running(t, sb, "sleep 602"); earlier != 1 || own != 0 {
			t.Errorf("%d of the earlier line's and %d of its own are left", earlier, own)
		}
	})
}

func TestShellStateSurvivesANoisyJob(t *testing.T) {
	eachShell(t, func(t *testing.T, sb *client.Sandbox) {
		shell := sb.NewShell()
		got := must(shell.Run(t.Context(), "V=$(seq 3000); (while [ -e /proc/$$ ]; do echo noise >&2; done) &"))
		if rest := strings.ReplaceAll(string(got.Stderr), "noise\n", ""); rest != "" {
			t.Errorf("standard error also had %.100q", rest)
		}
		playShell(t, shell, shellStep{line: `[ "$V" = "$(seq 3000)" ]`})
	})
}

func TestShellLinesTakeTurns(t *testing.T) {
	t.Parallel()
	shell := create(t, client.Spec{}).NewShell()
	var lines sync.WaitGroup
	for range 10 {
		lines.Go(func() { playShell(t, shell, shellStep{line: "N=$((N+1))"}) })
	}
	lines.Wait()
	playShell(t, shell, shellStep{line: "echo $N", stdout: "10\n"})
}

func TestShellLinesAreJudgedAndRecordedAsTyped(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{Policy: []byte(`endpoints: {shell: {params: {deny_commands: ["bash -c '*forbidden*'"]}}}`)})
	shell := sb.NewShell()
	playShell(t, shell, shellStep{line: "cd /tmp"})
	_, err := shell.Run(t.Context(), "echo forbidden")
	expectError(t, err, client.ErrPolicyDenied)
	var commands []string
	for event, err := range sb.Events(t.Context()) {
		if must(event, err).Kind == provider.EventCommand {
			commands = append(commands, event.Message)
		}
	}
	if len(commands) != 1 || commands[0] != "cd /tmp" {
		t.Errorf("the record has %q", commands)
	}
}

func TestShellRefusals(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	shell := sb.NewShell()
	_, err := shell.Run(t.Context(), "id", client.WithUser("root"))
	expectError(t, err, client.ErrInvalidArgument)
	_, err = sb.NewShell(client.WithDir("/missing")).Run(t.Context(), "pwd")
	if err == nil || !strings.Contains(err.Error(), "/missing") {
		t.Errorf("got %v", err)
	}
	if _, err = shell.Run(t.Context(), fmt.Sprintf("printf -v BIG %%0%dd 0", 5<<20)); !errors.Is(err, contract.ErrFileSizeLimit) {
		t.Errorf("got %v", err)
	}
	playShell(t, shell, shellStep{line: "echo ${#BIG}", stdout: "0\n"})
}
