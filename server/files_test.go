package server_test

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

func encoded(content string) string { return base64.StdEncoding.EncodeToString([]byte(content)) }

func TestTransfers(t *testing.T) {
	s := start(t, "")
	large := noise(1 << 20)
	s.want("POST /upload", `{"path":"a/b/c.txt","content_base64":"aGk="}`, 200, `{"path":"$DIR/a/b/c.txt","bytes":2}`)
	s.want("POST /files/upload-stream", `{"content_base64":"`+encoded(large)+`","path":"large"}`, 200, `{"bytes":1048576}`)
	s.want("POST /files/upload-stream", `{"path":"empty","content_base64":""}`, 200, `{"bytes":0}`)
	s.want("GET /download?path=a/b/c.txt", "", 200, `{"path":"$DIR/a/b/c.txt","content_base64":"aGk="}`)
	s.want("GET /files/download-stream?path=large", "", 200, `{"bytes":1048576,"content_base64":"`+encoded(large)+`"}`)
	s.want("GET /files/download-stream?path=empty", "", 200, `{"bytes":0,"content_base64":""}`)
	for _, path := range []string{"none", "a", "large/below"} {
		s.want("GET /download?path="+path, "", 404, `{"type":"FileNotFoundError"}`)
	}
	for _, body := range []string{
		`{"path":"large","content_base64":""}`, `{"path":"large"}`, `{"content_base64":"aGk="}`,
		`{"path":"large","content_base64":"aGk=!"}`, `{"path":"large","content_base64":"aGk="`,
	} {
		s.want("POST /upload", body, 400, `{"type":"ValueError"}`)
	}
	if s.read("large") != large {
		t.Error("a refused upload changed the file")
	}
}

func TestUploadCutHalfway(t *testing.T) {
	s := start(t, "")
	s.write("kept", "old")
	body, feed := io.Pipe()
	go func() {
		_, _ = io.WriteString(feed, `{"path":"kept","content_base64":"`+encoded(noise(3<<20)))
		feed.CloseWithError(io.ErrClosedPipe)
	}()
	if response, err := s.client.Post(s.url+"/files/upload-stream", "application/json", body); err == nil {
		response.Body.Close()
	}
	testbed.Eventually(t, "the server gives up", func() bool { return strings.Contains(s.audit.String(), "files_upload_stream") })
	if entries, _ := os.ReadDir(s.dir); len(entries) != 1 || s.read("kept") != "old" {
		t.Errorf("the directory has %v, and the file %.10q", entries, s.read("kept"))
	}
}

func TestUploadRules(t *testing.T) {
	s := start(t, `{"endpoints": {"*load*": {"limits": {"max_bytes": 3}, "params": {"overwrite": false, "deny_extensions": [".sh"]}}}}`)
	s.write("four", "1234")
	s.want("POST /upload", `{"path":"a","content_base64":"MTIzNA=="}`, 413, `{"limit":3}`)
	s.want("GET /download?path=four", "", 413, `{"limit":3}`)
	s.want("POST /upload", `{"path":"four","content_base64":"aGk="}`, 409, `{"code":"file_exists"}`)
	s.want("POST /upload", `{"path":"a.SH","content_base64":"aGk="}`, 403, `{"code":"extension_not_allowed"}`)
	s.want("POST /upload", `{"path":"a","content_base64":"aGk="}`, 200, `{}`)
	s.want("POST /files/move", `{"source":"a","destination":"a.sh"}`, 403, `{"code":"extension_not_allowed"}`)
	s.want("POST /files/move", `{"source":"a","destination":"four"}`, 409, `{"code":"file_exists"}`)
}

func TestListStatSearch(t *testing.T) {
	s := start(t, `{"defaults": {"paths": {"deny": ["*.key"]}}}`)
	s.write("a/b/c/deep.txt", strings.Repeat("x", 64<<10+9)+"needle")
	s.write("a/one.txt", "1")
	s.write("a/secret.key", "needle")
	s.link("a/link", "b")
	check(t, os.Chmod(filepath.Join(s.dir, "a/one.txt"), 0o640))
	check(t, os.Chtimes(filepath.Join(s.dir, "a/one.txt"), time.Unix(1, 0), time.Unix(2, 250e6)))

	s.want("GET /files/list?path=a", "", 200, `{"entries":[{"name":"b","type":"directory"},{"name":"link","type":"file"},
		{"name":"one.txt","size":1,"modified":"1970-01-01T00:00:02.250000+00:00"}]}`)
	s.want("GET /files/list?path=.&recursive=yes", "", 200, `{"entries":[{"name":"a"},{"name":"b"},{"path":"$DIR/a/b/c"},{},{}]}`)
	s.want("GET /files/list?path=a&max_entries=1", "", 200, `{"entries":[{}],"truncated":true}`)
	s.want("GET /files/list?path=a/b/c/deep.txt", "", 404, `{"type":"FileNotFoundError"}`)
	s.want("GET /files/stat?path=a/one.txt", "", 200, `{"name":"one.txt","type":"file","permissions":"640","accessed":"1970-01-01T00:00:01+00:00","exists":true}`)
	s.want("GET /files/stat?path=a/link", "", 200, `{"path":"$DIR/a/b","type":"directory"}`)
	s.want("GET /files/stat?path=a/one.txt/x", "", 200, `{"exists":false,"type":"unknown","size":0,"permissions":"","created":""}`)

	s.want("POST /files/search", `{"path":"a","pattern":"*.*"}`, 200, `{"results":[{"name":"deep.txt"},{"path":"$DIR/a/one.txt"}],"timed_out":false}`)
	s.want("POST /files/search", `{"path":"a","pattern":"*.txt","max_depth":"1"}`, 200, `{"results":[{"name":"one.txt"}]}`)
	s.want("POST /files/search", `{"path":"a","pattern":"*","max_results":1}`, 200, `{"results":[{}]}`)
	s.want("POST /files/search", `{"path":"a","pattern":"*","content":"needle"}`, 200, `{"results":[{"name":"deep.txt"}]}`)
}

func TestMkdirMoveDelete(t *testing.T) {
	s := start(t, "")
	s.write("target/file", "kept")
	s.link("link", "target")
	for range 2 {
		s.want("POST /files/mkdir", `{"path":"x/y"}`, 200, `{"path":"$DIR/x/y","created":true}`)
	}
	s.want("POST /files/move", `{"source":"link","destination":"x/y"}`, 200, `{"source":"$DIR/link","destination":"$DIR/x/y"}`)
	s.want("POST /files/move", `{"source":"x/y/link","destination":"moved"}`, 200, `{"destination":"$DIR/moved"}`)
	s.want("DELETE /files?path=moved", "", 200, `{"path":"$DIR/moved","deleted":true}`)
	s.want("POST /files/move", `{"source":"target/file","destination":"new/parent/file"}`, 200, `{}`)
	s.want("DELETE /files?path=x", "", 200, `{}`)
	s.want("DELETE /files?path=x", "", 404, `{"type":"FileNotFoundError"}`)
	s.want("POST /files/move", `{"source":"x","destination":"y"}`, 404, `{"type":"FileNotFoundError"}`)
	s.want("DELETE /files?path=.", "", 403, `{"code":"path_denied"}`)
	if s.read("new/parent/file") != "kept" {
		t.Error("the link's target did not survive")
	}
}

func TestArchive(t *testing.T) {
	s := start(t, `{"endpoints": {"files_archive": {"paths": {"deny": ["*.key"]}, "limits": {"max_bytes": "200KB", "max_files": 5}}}}`)
	outside := filepath.Join(tempDir(t), "outside")
	check(t, os.WriteFile(outside, []byte("outside"), 0o644))
	zeros := strings.Repeat("0", 1<<20)
	s.write("tree/sub/zeros", zeros)
	s.write("tree/a.key", "secret")
	s.write("single", "1")
	s.link("tree/in", "../single")
	s.link("tree/key", "a.key")
	s.link("tree/out", outside)
	fetch := func(format string) []byte {
		reply := s.want("POST /files/archive", `{"paths":["tree","single"],"format":"`+format+`"}`, 200, `{"format":"`+format+`"}`)
		data := decoded(t, reply["content_base64"])
		if reply["bytes"] != float64(len(data)) {
			t.Errorf("%v bytes are said to be there, and %d are", reply["bytes"], len(data))
		}
		return data
	}

	unpacked, err := gzip.NewReader(bytes.NewReader(fetch("tar.gz")))
	check(t, err)
	got := map[string]string{}
	for members := tar.NewReader(unpacked); ; {
		header, err := members.Next()
		if err == io.EOF {
			break
		}
		check(t, err)
		content, _ := io.ReadAll(members)
		got[header.Name] = header.Linkname + string(content)
	}
	if !maps.Equal(got, map[string]string{"tree/sub/zeros": zeros, "tree/in": "../single", "tree/key": "a.key", "tree/out": outside, "single": "1"}) {
		t.Errorf("the tar has %.20q", got)
	}

	data := fetch("zip")
	zipped, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	check(t, err)
	clear(got)
	for _, member := range zipped.File {
		file, err := member.Open()
		check(t, err)
		content, _ := io.ReadAll(file)
		got[member.Name] = string(content)
	}
	if !maps.Equal(got, map[string]string{"tree/sub/zeros": zeros, "tree/in": "1", "single": "1"}) {
		t.Errorf("the zip has %.20q", got)
	}

	s.write("noise", noise(300_000))
	s.want("POST /files/archive", `{"paths":["noise"]}`, 413, `{"limit":200000}`)
	s.want("POST /files/archive", `{"paths":["tree","tree"]}`, 400, `{}`)
	s.want("POST /files/archive", `{"paths":["single","none"]}`, 404, `{"type":"FileNotFoundError"}`)
	s.want("POST /files/archive", `{"paths":[]}`, 400, `{}`)
	s.want("POST /files/archive", `{"paths":["single"],"format":"rar"}`, 400, `{}`)
}

// nextEvent returns a server-sent event as its name and data, or "" at the end.
func nextEvent(lines *bufio.Scanner) (event string) {
	for lines.Scan() && lines.Text() != "" {
		_, value, _ := strings.Cut(lines.Text(), ": ")
		event += " " + value
	}
	return strings.TrimSpace(event)
}

func TestWatch(t *testing.T) {
	s := start(t, `{"endpoints": {"files_watch": {"paths": {"deny": ["*.key"]}}}}`)
	s.write("sub/old", "1")
	response := s.send("GET /files/watch?path=.&recursive=1&interval=0", http.NoBody)
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	expect := func(want string) {
		t.Helper()
		if got := nextEvent(lines); got != s.expand(want) {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	expect(`ready {"path":"$DIR"}`)
	s.write("a.key", "hidden")
	check(t, os.Mkdir(filepath.Join(s.dir, "new"), 0o755))
	expect(`change {"type":"created","path":"$DIR/new","is_dir":true}`)
	check(t, os.Truncate(filepath.Join(s.dir, "sub/old"), 0))
	expect(`change {"type":"modified","path":"$DIR/sub/old","is_dir":false}`)
	check(t, os.Remove(filepath.Join(s.dir, "sub/old")))
	expect(`change {"type":"deleted","path":"$DIR/sub/old","is_dir":false}`)

	if got := s.text("GET /files/watch?path=sub&timeout=0", ""); !strings.HasSuffix(got, "event: end\ndata: {\"reason\":\"timeout\"}\n\n") {
		t.Errorf("a short watch gave %q", got)
	}
	s.want("GET /files/watch?path=none", "", 404, `{"type":"FileNotFoundError"}`)
	s.want("GET /files/watch?path=.&interval=x", "", 400, `{}`)
}
