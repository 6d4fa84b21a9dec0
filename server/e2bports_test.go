package server

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
)

func TestE2BPortsServeOneFaceEach(t *testing.T) {
	s, err := New(Options{BaseDir: t.TempDir(), Audit: io.Discard})
	if err != nil {
		t.Fatal(err)
	}
	log, logWriter := io.Pipe()
	cmd := s.serveCommand()
	cmd.SetArgs([]string{"--port=0", "--pty-port=-1", "--envd-port=0", "--interpreter-port=0"})
	cmd.SetErr(logWriter)
	ctx, stop := context.WithCancel(t.Context())
	go func() { logWriter.CloseWithError(cmd.ExecuteContext(ctx)) }()
	defer func() {
		stop()
		if _, err := io.Copy(io.Discard, log); err != nil {
			t.Error(err)
		}
	}()
	ports, announced := map[string]string{}, regexp.MustCompile(`(\w+)-port=(\d+)`)
	for lines := bufio.NewScanner(log); lines.Scan() && !strings.Contains(lines.Text(), "msg=listening"); {
		if match := announced.FindStringSubmatch(lines.Text()); match != nil {
			ports[match[1]] = match[2]
		}
	}

	for _, c := range []struct {
		face, path, origin string
		status             int
		body               string
	}{
		{"envd", "/health", "", 204, ""},
		{"envd", "/envs", "", 200, `"PATH"`},
		{"envd", "/envs", "https://elsewhere.example", 403, "origin"},
		{"envd", "/capabilities", "", 404, "no route"},
		{"interpreter", "/health", "", 200, `"OK"`},
		{"interpreter", "/contexts", "", 404, "code_run is turned off"},
		{"interpreter", "/envs", "", 404, "not found"},
	} {
		request, _ := http.NewRequest("GET", "http://127.0.0.1:"+ports[c.face]+c.path, nil)
		if c.origin != "" {
			request.Header.Set("Origin", c.origin)
		}
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(reply.Body)
		reply.Body.Close()
		if reply.StatusCode != c.status || !strings.Contains(string(body), c.body) {
			t.Errorf("%s %s gave %d %.100s", c.face, c.path, reply.StatusCode, body)
		}
	}
}
