//go:build linux

package local_test

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/templatespec"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/mcp"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// busyboxImage has BusyBox, and so sh and no bash, and the given files.
func busyboxImage(t *testing.T, files map[string]string, config v1.Config) string {
	path := testbed.Need(t, "busybox")
	program, err := os.ReadFile(path)
	check(t, err)
	applets, err := exec.Command(path, "--list").Output()
	check(t, err)
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	files["bin/busybox"] = string(program)
	for name, content := range files {
		check(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, _ = archive.Write([]byte(content))
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			check(t, archive.WriteHeader(&tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
		}
	}
	check(t, archive.Close())
	return publish(t, layer.Bytes(), config)
}

const (
	// whoScript is a program of the image, which only the image's PATH finds.
	whoScript = "#!/bin/sh\necho $(id -un) $HOME ${PATH%%:*} $LANG $OF_IMAGE\n"
	whoOutput = "games /srv/home /opt/tool/bin POSIX yes"
)

var gamesConfig = v1.Config{User: "games", WorkingDir: "/tmp", Env: []string{"PATH=/opt/tool/bin:/usr/local/bin:/usr/bin:/bin", "HOME=/srv/home", "LANG=POSIX", "OF_IMAGE=yes"}}

// expectWhoEverywhere runs the image's program in each way that needs no more than a shell.
func expectWhoEverywhere(t *testing.T, h *host, sb box) {
	expect := func(way string, got []byte, err error) {
		t.Helper()
		if err != nil || strings.TrimSpace(string(got)) != whoOutput {
			t.Errorf("%s: got %q, want %q: %v", way, got, whoOutput, err)
		}
	}
	ctx := t.Context()
	sb.expect("whoami-here", whoOutput)
	output, err := sb.Command(ctx, "whoami-here").Output()
	expect("Command", output, err)
	output, err = sb.Command(ctx, "/bin/bash", "-l", "-c", "whoami-here").Output()
	expect("a line of E2B's SDK", output, err)
	openScreen(t, sb).enter("whoami-here\n", whoOutput)
	openScreen(t, sb, "/bin/bash", "-i", "-l").enter("whoami-here\n", whoOutput)
	cell, err := sb.RunCode(ctx, client.Code{Language: "bash", Source: "whoami-here"})
	expect("a shell cell", cell.Stdout, err)
	rest, err := sb.Server().Shell(ctx, &abxv1.ShellRequest{Command: "whoami-here"})
	expect("REST", rest.GetStdout(), err)
	session, err := sb.Server().PtyCreateSession(ctx, &abxv1.PtyCreateSessionRequest{})
	check(t, err)
	sb.expect(fmt.Sprintf(`stat -c %%U /proc/%[1]d; tr '\0' '\n' </proc/%[1]d/environ | grep ^HOME=`, session.GetPid()), "games\nHOME=/srv/home")
	output, err = sb.Files().Read(ctx, "/tmp/started")
	expect("start_cmd", output, err)
	check(t, sb.Files().Write(ctx, "~/note", strings.NewReader("at home")))
	sb.expect("cat /srv/home/note", "at home")
	sb.expect("sudo whoami-here", "root /root /opt/tool/bin POSIX yes")
	sb.expect("whoami-here", "root /root /opt/tool/bin POSIX yes", asRoot)

	server, err := mcp.New(mcp.Options{Client: h.Client})
	check(t, err)
	defer server.Close()
	web := httptest.NewServer(server.Handler(mcp.HTTPOptions{}))
	defer web.Close()
	tools, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(ctx, &sdk.StreamableClientTransport{Endpoint: web.URL + "/mcp"}, nil)
	check(t, err)
	defer tools.Close()
	for tool, args := range map[string]map[string]string{"run_command": {"command": "whoami-here"}, "run_code": {"language": "shell", "code": "whoami-here"}} {
		args["sandbox_id"] = sb.ID()
		result, err := tools.CallTool(ctx, &sdk.CallToolParams{Name: tool, Arguments: args})
		check(t, err)
		var reply struct{ Stdout string }
		err = json.Unmarshal([]byte(result.Content[0].(*sdk.TextContent).Text), &reply)
		expect("MCP's "+tool, []byte(reply.Stdout), err)
	}
}

func startsWho() map[string]string {
	return map[string]string{control.StartEnv: "whoami-here >/tmp/started", control.ReadyEnv: "test -s /tmp/started"}
}

func TestImageWithoutBashKeepsItsUserAndVariables(t *testing.T) {
	image := busyboxImage(t, map[string]string{
		"opt/tool/bin/whoami-here": whoScript,
		"etc/passwd":               "root:x:0:0::/root:/bin/bash\ngames:x:5:60::/usr/games:/bin/false\n",
		"etc/profile":              "export PATH=/usr/bin:/bin\nfor script in /etc/profile.d/*.sh; do . $script; done\n", // as Alpine's
	}, gamesConfig)
	inBothModes(t, func(t *testing.T, accounts bool) {
		h := newHost(t)
		sb := h.create(client.Spec{Image: image, Accounts: accounts, Env: startsWho()})
		expectWhoEverywhere(t, h, sb)
		sb.expect("sudo -i pwd", "/root")
		// A caller who asks for bash itself is not given something else.
		testbed.ExpectError(t, sb.Command(t.Context(), "/bin/bash", "-c", "true").Run(), client.ErrProgramNotFound)
		h.create(client.Spec{Image: image, Accounts: accounts, User: "other"}).expect("echo $(id -un) $HOME", "other /home/other")
	})
}

// debianWith returns Debian's root with more files, which are executable.
func debianWith(t *testing.T, files map[string]string) []byte {
	root, err := os.Open(os.Getenv(debianEnv))
	if err != nil {
		testbed.Missing(t, "this test needs %s", debianEnv)
	}
	defer root.Close()
	// The end of an archive is a mark, so what is added goes first.
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for name, content := range files {
		check(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, _ = archive.Write([]byte(content))
	}
	check(t, archive.Flush())
	_, err = layer.ReadFrom(root)
	check(t, err)
	return layer.Bytes()
}

func TestDebianKeepsItsUserAndVariables(t *testing.T) {
	const whoInPython = `import subprocess; who = lambda: subprocess.getoutput("whoami-here")` + "\n"
	image := publish(t, debianWith(t, map[string]string{
		"opt/tool/bin/whoami-here": whoScript,
		"opt/tool/commands.py":     whoInPython + "from agent_sandbox.server import command\n@command()\ndef ask(): return who()\n",
	}), gamesConfig)
	h := newHost(t)
	inBothModes(t, func(t *testing.T, accounts bool) {
		env := startsWho()
		env[control.CommandsEnv] = "/opt/tool/commands.py"
		sb := box{h.create(client.Spec{Image: image, Accounts: accounts, Env: env}).Sandbox, t}
		expectWhoEverywhere(t, h, sb)
		if cell, err := sb.RunCode(t.Context(), client.Code{Source: whoInPython + "print(who(), end='')"}); err != nil || string(cell.Stdout) != whoOutput {
			t.Errorf("a Python cell: %+v, %v", cell, err)
		}
		var reply string
		if err := sb.Call(t.Context(), "ask", nil, &reply); err != nil || reply != whoOutput {
			t.Errorf("a named command: %q, %v", reply, err)
		}
		t.Run("with sudo installed", func(t *testing.T) { checkInstalledSudo(t, h, box{sb.Sandbox, t}, accounts) })
	})
}

func TestTemplateAsksForAccounts(t *testing.T) {
	if os.Geteuid() != 0 {
		needWorld(t)
	}
	parsed, err := template.Parse("template.yaml", []byte("name: db\naccounts: true"))
	check(t, err)
	label, err := templatespec.Label(parsed)
	check(t, err)
	image := busyboxImage(t, map[string]string{}, v1.Config{Labels: map[string]string{control.TemplateLabel: label}})
	newHost(t).create(client.Spec{Image: image}).expect("sudo -u www-data id -u", "33")
}
