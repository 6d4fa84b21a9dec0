package server_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/server"
	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

// With this variable set the test binary is abx-server.
const playServer = "PLAY_ABX_SERVER"

func TestMain(m *testing.M) {
	if os.Getenv(playServer) != "" {
		srv, _ := server.New(server.Options{})
		srv.Main()
	}
	m.Run()
}

func program(t *testing.T, dir string, args ...string) *exec.Cmd {
	self, err := os.Executable()
	check(t, err)
	cmd := exec.Command(self, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), playServer+"=1", "ABX_SERVER_BASE_DIR="+dir)
	return cmd
}

func (s *site) run(args ...string) (output string, status int) {
	cmd := program(s.t, s.dir, args...)
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

// serving returns a program that serves on free loopback ports.
func (s *site) serving(args ...string) *exec.Cmd {
	return program(s.t, s.dir, append([]string{"serve", "--host", "127.0.0.1", "--port", "0", "--pty-port", "0"}, args...)...)
}

// launch starts a program and waits until it listens. Its log is the site's audit.
func (s *site) launch(cmd *exec.Cmd) {
	s.t.Helper()
	cmd.Stderr = s.audit
	if err := cmd.Start(); err != nil && cmd.SysProcAttr != nil {
		testbed.Missing(s.t, "this test needs user namespaces: %v", err)
	} else {
		check(s.t, err)
	}
	s.stop = func() {
		s.client.CloseIdleConnections()
		if cmd.Process.Signal(syscall.SIGTERM) == nil {
			check(s.t, cmd.Wait())
		}
	}
	s.t.Cleanup(s.stop)
	listening := regexp.MustCompile(`msg=listening address=(\S+) `)
	testbed.Eventually(s.t, "the server listens", func() bool { return listening.MatchString(s.audit.String()) || !alive(cmd.Process.Pid) })
	match := listening.FindStringSubmatch(s.audit.String())
	if match == nil {
		s.t.Fatalf("the server ended: %s", s.audit)
	}
	s.url = "http://" + match[1]
}

func TestProgram(t *testing.T) {
	s := newSite(t)
	cmd := program(t, s.dir, "--port", "0", "--pty-port", "0")
	cmd.Env = append(cmd.Env, "ABX_SERVER_ENABLED_GROUPS= dev_tools, core\r", "ABX_MAX_UPLOAD_SIZE=1")
	s.launch(cmd)
	host, port, _ := strings.Cut(strings.TrimPrefix(s.url, "http://"), ":")
	if host != "127.0.0.1" || !strings.Contains(s.audit.String(), "ABX_SERVER_TOKEN") {
		t.Errorf("without a token it listens on %s, and says: %s", host, s.audit)
	}
	s.want("GET /capabilities", "", 200, `{"groups":{"dev_tools":true},"policy":{"configured":false}}`)
	s.want("POST /upload", `{"path":"a","content_base64":"aGk="}`, 413, `{"limit":1}`)
	url := s.want("POST /pty/sessions", `{"shell":"/bin/sh"}`, 200, `{}`)["ws_url"].(string)
	if strings.Contains(url, ":"+port+"/") || s.dial(url).refusal() != "ok" {
		t.Errorf("%s is not a working second port", url)
	}
	if output, status := s.run("healthcheck", "--port", port, "--timeout", "100"); status != 0 {
		t.Errorf("healthcheck gave %d: %s", status, output)
	}
	if output, status := s.run("--port", port); status != 1 || !strings.Contains(output, "address already in use") {
		t.Errorf("a taken port gave %d: %s", status, output)
	}
	pid := s.want("POST /process/start", `{"command":"sleep 300"}`, 200, `{}`)["pid"]
	if s.stop(); alive(pid) {
		t.Error("a child outlived SIGTERM")
	}
}

func TestSubcommands(t *testing.T) {
	s := newSite(t)
	s.write("good.yaml", "\ufeffpreset: read-only\r\nendpoints:\r\n  download: {limits: {max_bytes: 1KiB}}\r\n")
	s.write("empty.json", "\n")
	s.write("twin.yaml", "endpoints: {shell: {enabled: false}}")
	s.write("bad.json", `{"endpoints": {"shell": {"limts": {}}}}`)
	for _, c := range []struct {
		args   string
		status int
		output string
	}{
		{"version", 0, `^v\d+\.\d+\.\d+`},
		{"nonsense", 1, `unknown command`},
		{"serve --policy bad.json", 1, `bad.json.*endpoints.shell.limts.*did you mean.*limits`},
		{"serve --policy none.json", 1, `none.json`},
		{"check-config --policy twin.yaml --strict", 2, "L6: shell is off, but its twin shell_stream"},
		{"check-config --policy empty.json", 1, `empty.json is empty`},
		{"check-config --policy bad.json", 1, `limts`},
		{"check-config --policy good.yaml", 0, `(?s)download +on +files:read +limits=\{"max_bytes":1024\}.*shell +off.*preset:read-only.*L5`},
		{"check-config --policy good.yaml --strict", 2, `L5`},
		{"check-config --policy good.yaml --preset locked --json", 0, `"preset": "locked"`},
		{"check-config --preset locked --strict", 0, `run_command +on`},
		{"check-config --explain download --path a", 0, `download is allowed`},
		{"check-config --explain download --path /etc/passwd --json", 3, `"code":"path_not_allowed"`},
		{"check-config --explain shell --scopes files:read,files:write", 3, `missing_scope`},
	} {
		if output, status := s.run(strings.Fields(c.args)...); status != c.status || !regexp.MustCompile(c.output).MatchString(output) {
			t.Errorf("%s gave %d:\n%s", c.args, status, output)
		}
	}
}

func TestAsPidOne(t *testing.T) {
	s := newSite(t)
	cmd := s.serving()
	cmd.Env = append(cmd.Env, "ABX_SERVER_TOKEN=token-of-pid-one")
	// Its user is not root there, so its commands have no capabilities.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: 1000, HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: 1000, HostID: os.Getgid(), Size: 1}},
	}
	s.launch(cmd)
	s = s.with("X-Access-Token", "token-of-pid-one")
	s.want("POST /shell", script(`echo $PPID; for signal in HUP QUIT ABRT SEGV; do kill -$signal 1; done`), 200, `{"stdout":"1\n","exit_code":0}`)
	if got := s.text("POST /shell", script(fmt.Sprintf("env; cat /proc/%d/environ", cmd.Process.Pid))); strings.Contains(got, "token-of-pid-one") || !strings.Contains(got, "denied") {
		t.Errorf("a command can read the server's environment: %.300s", got)
	}

	for range 20 {
		s.want("POST /shell", script(`(true &); exit 3`), 200, `{"exit_code":3}`)
	}
	testbed.Eventually(t, "every orphan is reaped", func() bool {
		stats, _ := filepath.Glob("/proc/[0-9]*/stat")
		for _, path := range stats {
			if stat, _ := os.ReadFile(path); bytes.Contains(stat, fmt.Appendf(nil, ") Z %d ", cmd.Process.Pid)) {
				return false
			}
		}
		return true
	})
}

type letters struct{}

func (letters) Read(p []byte) (int, error) {
	copy(p, bytes.Repeat([]byte("A"), len(p)))
	return len(p), nil
}

func peakMemory(t *testing.T, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	check(t, err)
	kibibytes, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	check(t, err)
	return kibibytes << 10
}

func TestTransfersAreNotHeldInMemory(t *testing.T) {
	const size = 96 << 20
	s := newSite(t)
	cmd := s.serving()
	s.launch(cmd)
	before := peakMemory(t, cmd.Process.Pid)
	response := s.send("POST /upload", io.MultiReader(strings.NewReader(`{"content_base64":"`), io.LimitReader(letters{}, size/3*4), strings.NewReader(`","path":"big"}`)))
	var reply struct{ Bytes int }
	check(t, json.NewDecoder(response.Body).Decode(&reply))
	response.Body.Close()
	response = s.send("GET /download?path=big", nil)
	received, err := io.Copy(io.Discard, response.Body)
	check(t, err)
	response.Body.Close()
	if grown := peakMemory(t, cmd.Process.Pid) - before; reply.Bytes != size || received < size/3*4 || grown > size/2 {
		t.Errorf("%d bytes went up and %d came down, and the server grew by %d", reply.Bytes, received, grown)
	}
}
