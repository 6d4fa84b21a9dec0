package providertest

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
)

func (s *suite) workChecks() []namedCheck {
	return []namedCheck{
		{"Commands", s.commands},
		{"UserAndWorkdir", s.userAndWorkdir},
		{"Shell", s.shell},
		{"Files", s.files},
		{"Terminal", s.terminal},
		{"Ports", s.ports},
		{"Events", s.events},
	}
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func (s *suite) commands(t *testing.T) {
	sb := s.shared
	cmd := sb.Command(t.Context(), "sh", "-c", `printf '%s|' "$FROM_SPEC" "$OWN" "$0" "$PWD"; cat; exit 7`, awkward)
	cmd.Env, cmd.Dir, cmd.Stdin = []string{"OWN=1"}, "/tmp", strings.NewReader("input")
	output, err := cmd.Output()
	expect(t, "the output", string(output), awkward+"|1|"+awkward+"|/tmp|input")
	expect(t, "the status", exitCode(err), 7)
	expect(t, "cat without input", sh(t, sb, "cat"), "")
	if !s.StockEnvd {
		expectError(t, "a missing program", sb.Command(t.Context(), "nosuchprog").Run(), client.ErrProgramNotFound)
	}
}

func (s *suite) userAndWorkdir(t *testing.T) {
	sb, err := s.try(t, client.Spec{User: "root", Workdir: "/tmp/new work"})
	if errors.Is(err, client.ErrFeatureNotSupported) {
		t.Skipf("refused here, as it must be where only a template can set them: %v", err)
	}
	check(t, err)
	check(t, sb.Files().Write(t.Context(), "relative", strings.NewReader("here")))
	expect(t, "user, directory and file", sh(t, sb, `echo "$(id -u) $PWD $(cat relative)"`), "0 /tmp/new work here")
}

func (s *suite) files(t *testing.T) {
	ctx, files := t.Context(), s.shared.Files()
	data, err := io.ReadAll(noise(3<<20 + 1))
	check(t, err)
	check(t, files.Write(ctx, "files/a b/é.bin", bytes.NewReader(data)))
	check(t, files.Move(ctx, "files/a b/é.bin", "files/a b/moved"))
	sh(t, s.shared, "cp 'files/a b/moved' files/copy && echo >> 'files/a b/moved'")
	read, err := files.Read(ctx, "files/copy")
	check(t, err)
	expect(t, "the file came back whole", bytes.Equal(read, data), true)
	entries, err := files.List(ctx, "files/a b")
	if err != nil || len(entries) != 1 || entries[0].Name() != "moved" || entries[0].Size() != int64(len(data))+1 {
		t.Errorf("listed %v: %v", entries, err)
	}
	check(t, files.Remove(ctx, "files"))
	if _, err := files.Stat(ctx, "files/copy"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a removed file: %v", err)
	}
}

func (s *suite) terminal(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	term, err := s.shared.Terminal(ctx, client.TerminalOptions{Cols: 100, Rows: 30})
	check(t, err)
	defer term.Close()
	// Before each prompt, bash reads the size and writes it back, which can undo a resize. So resize while a command runs.
	_, err = io.WriteString(term, "echo $((6 * 7))waits; read line; stty size; exit\n")
	check(t, err)
	screen := bufio.NewReader(term)
	for line := ""; !strings.Contains(line, "42waits"); check(t, err) {
		line, err = screen.ReadString('\n')
	}
	check(t, term.Resize(120, 40))
	_, err = io.WriteString(term, "\n")
	check(t, err)
	if shown, err := io.ReadAll(screen); !bytes.Contains(shown, []byte("40 120")) {
		t.Errorf("the terminal showed %q: %v", shown, err)
	}
}

func (s *suite) ports(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	sb := s.shared
	serve := firstUsable(t, sb, "httpd -f -p 127.0.0.1:8137", "python3 -m http.server --bind 127.0.0.1 8137")
	check(t, sb.Files().Write(ctx, "/tmp/site/page.txt", strings.NewReader(awkward)))
	server := sb.Command(ctx, "sh", "-c", "cd /tmp/site && exec "+serve)
	check(t, server.Detach())
	check(t, sb.WaitForPort(ctx, 8137))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost:8137/page.txt", nil)
	check(t, err)
	response, err := sb.HTTPClient().Do(request)
	check(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	check(t, err)
	expect(t, "the page", string(page), awkward)
	if s.StockEnvd {
		return
	}

	conn, err := sb.Dial(ctx, 8137)
	check(t, err)
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_, err = io.WriteString(conn, "GET /page.txt HTTP/1.0\r\n\r\n")
	check(t, err)
	if reply, err := io.ReadAll(conn); err != nil || !bytes.HasSuffix(reply, []byte(awkward)) {
		t.Errorf("over a plain connection the reply is %q: %v", reply, err)
	}
	_, err = sb.Dial(ctx, 8138)
	expectError(t, "a closed port", err, client.ErrConnection)
}
