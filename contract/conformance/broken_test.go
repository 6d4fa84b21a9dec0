//go:build linux

package conformance

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httputil"
	"regexp"
	"strings"
	"testing"
	"time"
)

type fault = func(*httputil.ReverseProxy) http.Handler

func onReply(path string, change func(*http.Response)) fault {
	return func(proxy *httputil.ReverseProxy) http.Handler {
		proxy.ModifyResponse = func(response *http.Response) error {
			if strings.HasSuffix(response.Request.URL.Path, path) {
				change(response)
			}
			return nil
		}
		return proxy
	}
}

// replacing rewrites the replies of a path, by a regular expression.
func replacing(path, old, replacement string) fault {
	return onReply(path, func(response *http.Response) {
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		response.Body = io.NopCloser(bytes.NewReader(regexp.MustCompile(old).ReplaceAll(body, []byte(replacement))))
		response.Header.Del("Content-Length")
	})
}

func onRequest(change func(*http.Request)) fault {
	return func(proxy *httputil.ReverseProxy) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			change(r)
			proxy.ServeHTTP(w, r)
		})
	}
}

func TestBrokenProxies(t *testing.T) {
	t.Parallel()
	server := startServer(t, "", nil)
	for _, row := range []struct {
		name            string
		fault           fault
		failing, reason string
	}{
		{"renamed field", replacing("/shell", `"exit_code"`, `"exitCode"`), "shell/death-by-signal-is-negative", "exit_code: got no such member"},
		{"null for an empty array", replacing("/files/list", `\[\]`, "null"), "files_list/empty-directory-is-an-empty-array", "got null"},
		{"dropped null", replacing("", `,"exit_code":null`, ""), "process_detail/describes-a-running-process", "exit_code"},
		{"number as a string", replacing("/files/stat", `"size":(\d+)`, `"size":"$1"`), "files_stat/describes-a-file", `size: got "5"`},
		{"fractional integer", replacing("/system/info", `("cpu_count":\d+)`, `$1.0`), "system_info/has-its-shape", "want an integer"},
		{"time in another form", replacing("/files/list", `\+00:00`, "Z"), "files_list/describes-the-children", "modified"},
		{"dropped last line", replacing("/shell/stream", `event: stdout\ndata: \{"data":"last".*\n\n`, ""), "shell_stream/sends-every-line-and-then-the-status", "array of 4"},
		{"dropped exit event", replacing("/shell/stream", `event: exit\n.*\n\n`, ""), "shell_stream/timeout-is-an-event", "array of 2"},
		{"buffered stream", replacing("/shell/stream", `^$`, ""), "shell_stream/is-not-buffered", "deadline"},
		{"corrupted download", replacing("/download", `AAECAwQF`, "AAECAwQG"), "download/returns-every-byte", "content_base64"},
		{"changed line endings", replacing("/shell", `\\r\\n`, `\n`), "promise/shell-output-is-exact", "stdout"},
		{"another error type", replacing("/download", "FileNotFoundError", "ValueError"), "download/only-a-file-is-found", "type"},
		{"lying capabilities", replacing("/capabilities", `"(enabled|allowed)":true`, `"$1":false`), "refused/system_info", "got status 200"},
		{"wrong status", onReply("/files/mkdir", func(r *http.Response) { r.StatusCode = 201 }), "files_mkdir/makes-parents-and-repeats", "got status 201"},
		{"wrong media type", onReply("/health", func(r *http.Response) { r.Header.Set("Content-Type", "text/html") }), "health/says-ok", "Content-Type"},
		{"plus read as a space", onRequest(func(r *http.Request) { r.URL.RawQuery = strings.ReplaceAll(r.URL.RawQuery, "%2B", "+") }), "files_stat/describes-a-file", "/files/stat"},
		{"no WebSocket", onRequest(func(r *http.Request) { r.Header.Del("Upgrade") }), "pty_connect/shell-outlives-the-socket", "handshake"},
		{"admits anyone", onRequest(func(r *http.Request) { r.Header.Set("X-Access-Token", token) }), "auth/wrong-token-is-401", "got status 200"},
	} {
		t.Run(row.name, func(t *testing.T) {
			target := behind(t, server, row.fault)
			target.Only = regexp.MustCompile("^" + row.failing + "$")
			if row.reason == "deadline" {
				target.Timeout = 3 * time.Second
			}
			report := check(t, target)
			if message, failed := having(report, Failed)[row.failing]; !failed || !strings.Contains(message, row.reason) {
				t.Errorf("want a failure with %q: %+v", row.reason, report.Results)
			}
		})
	}
}
