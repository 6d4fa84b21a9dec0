package envd_test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"mime/multipart"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

func (f *fixture) expectFile(name, want string) {
	f.t.Helper()
	if got, err := os.ReadFile(f.dir + "/" + name); err != nil || string(got) != want {
		f.t.Errorf("%s has %.100q, %v; want %.100q", name, got, err, want)
	}
}

func (f *fixture) list(path string, depth uint32) (string, error) {
	reply, err := f.files.ListDir(f.t.Context(), &envdv1.ListDirRequest{Path: path, Depth: depth})
	var names []string
	for _, entry := range reply.GetEntries() {
		names = append(names, strings.TrimPrefix(entry.GetPath(), f.dir+"/"))
	}
	return strings.Join(names, " "), err
}

func (f *fixture) expectList(path string, depth uint32, want string) {
	f.t.Helper()
	if got, err := f.list(path, depth); got != want || err != nil {
		f.t.Errorf("%s lists as %q, %v; want %q", path, got, err, want)
	}
}

func zipped(content string) string {
	var body bytes.Buffer
	writer := gzip.NewWriter(&body)
	_, _ = writer.Write([]byte(content))
	writer.Close()
	return body.String()
}

// form has a part for each name, which is also its content.
func form(names ...string) (body, contentType string) {
	var buffer bytes.Buffer
	writer := multipart.NewWriter(&buffer)
	_ = writer.WriteField("other", "ignored")
	for _, name := range names {
		part, _ := writer.CreateFormFile("file", name)
		_, _ = part.Write([]byte(name))
	}
	writer.Close()
	return buffer.String(), writer.FormDataContentType()
}

func TestUploadForms(t *testing.T) {
	f := serve(t, "")
	f.expect(f.put("path=a/b/raw&mode=750", "raw"), 200, `[{"name":"raw","path":"`+f.dir+`/a/b/raw","type":"file"}]`)
	f.expect(f.put("path=~/zipped", zipped("unzipped"), "Content-Encoding", "gzip"), 200, f.dir+"/home/zipped")
	body, contentType := form("dir/one", "two ✓")
	f.expect(f.put("", zipped(body), "Content-Type", contentType, "Content-Encoding", "gzip"), 200, "two ✓")
	f.expectFile("a/b/raw", "raw")
	f.expectFile("home/zipped", "unzipped")
	f.expectFile("dir/one", "dir/one")
	if info, _ := os.Stat(f.dir + "/a/b/raw"); info.Mode() != 0o750 {
		t.Errorf("the mode is %v", info.Mode())
	}

	const old = "path=a/b/raw"
	cutForm, cutType := form("new content")
	whole := zipped(strings.Repeat("new", 1000))
	for part, got := range map[string]response{
		"two files":        f.put("path=same", body, "Content-Type", contentType),
		"cut short":        f.put(old, cutForm[:strings.LastIndex(cutForm, "content")], "Content-Type", cutType),
		"unexpected EOF":   f.put(old, whole[:len(whole)-3], "Content-Encoding", "gzip"),
		"invalid header":   f.put(old, "this is not gzip", "Content-Encoding", "gzip"),
		"Content-Encoding": f.put(old, "", "Content-Encoding", "br"),
		"content type":     f.put(old, "", "Content-Type", "text/plain"),
		"is a directory":   f.put("path=a", ""),
		"required":         f.put("", ""),
		"octal":            f.put(old+"&mode=rwx", ""),
		"own home":         f.put("path=~other/x", ""),
		"metadata":         f.put(old, "", "X-Metadata-Key", "é"),
	} {
		f.expect(got, 400, part)
	}
	f.expect(f.put(old+"&username=nosuchuser", ""), 401, "nosuchuser")
	f.expectFile("a/b/raw", "raw")
}

func TestUploadedNamesKeepTheirQuotes(t *testing.T) {
	f := serve(t, "")
	// Go escapes a quote with a backslash. Browsers, curl, Node and Python write %22.
	for sent, name := range map[string]string{`a"b.txt`: `a"b.txt`, "c%22d.txt": `c"d.txt`, "100%25 %20.txt": "100%25 %20.txt"} {
		body, contentType := form(sent)
		f.expect(f.put("", body, "Content-Type", contentType), 200, "")
		f.expectFile(name, sent)
	}
}

func TestMetadataAndOwner(t *testing.T) {
	f := serve(t, "")
	got := f.put("path="+f.dir+"/f&username=nobody", "", "X-Metadata-Author-Name", "Me")
	if got.status == 501 {
		testbed.Missing(t, "this file system has no extended attributes")
	}
	f.expect(got, 200, `"metadata":{"author-name":"Me"}`)
	reply, err := f.files.Stat(t.Context(), &envdv1.StatRequest{Path: "f"})
	if entry := reply.GetEntry(); err != nil || entry.GetMetadata()["author-name"] != "Me" || (os.Geteuid() == 0 && entry.GetOwner() != "nobody") {
		t.Errorf("got %v, %v", entry, err)
	}
}

func TestDownloadResumesOnlyTheSameFile(t *testing.T) {
	f := serve(t, "")
	content := strings.Repeat("0123456789", 10000)
	f.put("path=f", content)
	whole := f.http("GET", "/files?path=f", "")
	f.expect(whole, 200, content)
	resume := []string{"Range", "bytes=99997-", "If-Range", whole.header.Get("Etag")}
	if got := f.http("GET", "/files?path=f", "", resume...); got.status != 206 || got.body != "789" {
		t.Errorf("got %d %.20q", got.status, got.body)
	}
	f.put("path=f", strings.Repeat("x", len(content)))
	f.expect(f.http("GET", "/files?path=f", "", resume...), 200, "xxxxxx")
	f.expect(f.http("GET", "/files?path=missing", ""), 404, "file_not_found")
	f.expect(f.http("GET", "/files?path=.", ""), 400, "is a directory")
}

func TestSignedURLs(t *testing.T) {
	f := serve(t, "")
	f.header = nil
	sign := func(path, operation, expiration string) string {
		signed, query := path+":"+operation+"::"+token, url.Values{"path": {path}}
		if expiration != "" {
			signed += ":" + expiration
			query.Set("signature_expiration", expiration)
		}
		digest := sha256.Sum256([]byte(signed))
		query.Set("signature", "v1_"+base64.RawStdEncoding.EncodeToString(digest[:]))
		return query.Encode()
	}
	later := fmt.Sprint(time.Now().Add(time.Hour).Unix())
	f.expect(f.put(sign("f", "write", ""), "signed"), 200, `"f"`)
	f.expect(f.http("GET", "/files?"+sign("f", "read", later), ""), 200, "signed")
	f.expect(f.put(sign("f", "read", ""), ""), 401, "invalid signature")
	f.expect(f.put(sign("f", "write", ""), "", "X-Access-Token", "wrong"), 401, "unauthorized")
	f.expect(f.http("GET", "/files?"+sign(".", "read", "")+"&archive=tar", ""), 401, "does not cover")
	f.expect(f.http("GET", "/files?path=f", ""), 401, "unauthorized")
	if got := f.http("GET", "/files?"+sign("f", "read", "1"), ""); strings.Replace(got.body, ", ", ",", 1) != `{"code":401,"message":"signature is already expired"}` {
		t.Errorf("a late one gave %s", got.body)
	}
}

func TestFilesystem(t *testing.T) {
	f, ctx := serve(t, ""), t.Context()
	f.put("path=d/sub/f&mode=640", "12345")
	check(t, os.Symlink("d", f.dir+"/link"))
	check(t, os.Symlink("nowhere", f.dir+"/loose"))
	check(t, os.WriteFile(f.dir+"/d/\xff", nil, 0o600))
	f.expectList("", 0, "d link loose")
	f.expectList("link", 2, "link/sub link/sub/f link/\uFFFD")
	stat := func(path string) *envdv1.EntryInfo {
		reply, err := f.files.Stat(ctx, &envdv1.StatRequest{Path: path})
		check(t, err)
		return reply.GetEntry()
	}
	if e := stat("d/sub/f"); e.GetSize() != 5 || e.GetMode() != 0o640 || e.GetPermissions() != "-rw-r-----" || e.GetType() != envdv1.FileType_FILE_TYPE_FILE {
		t.Errorf("the file is %v", e)
	}
	if e := stat("link"); e.GetType() != envdv1.FileType_FILE_TYPE_DIRECTORY || e.GetSymlinkTarget() != f.dir+"/d" || e.GetLinkText() != "d" {
		t.Errorf("the link is %v", e)
	}
	if e := stat("loose"); e.GetType() != envdv1.FileType_FILE_TYPE_SYMLINK || e.GetTarget() != nil {
		t.Errorf("the loose link is %v", e)
	}
	expectKind(t, "mkdir of a directory", second(f.files.MakeDir(ctx, &envdv1.MakeDirRequest{Path: "d"})), contract.ErrAlreadyExists)
	expectKind(t, "mkdir of a file", second(f.files.MakeDir(ctx, &envdv1.MakeDirRequest{Path: "d/sub/f"})), contract.ErrNotDirectory)
	expectKind(t, "list of a file", second(f.list("d/sub/f", 1)), contract.ErrNotDirectory)
	expectKind(t, "move of nothing", second(f.files.Move(ctx, &envdv1.MoveRequest{Source: "no", Destination: "x"})), contract.ErrFileNotFound)
	expectKind(t, "remove of no path", second(f.files.Remove(ctx, &envdv1.RemoveRequest{})), contract.ErrInvalidPath)
	check(t,
		second(f.files.Remove(ctx, &envdv1.RemoveRequest{Path: "link"})),
		second(f.files.Move(ctx, &envdv1.MoveRequest{Source: "d/sub", Destination: "new/place"})),
		second(f.files.MakeDir(ctx, &envdv1.MakeDirRequest{Path: "new/a/b"})),
		second(f.files.Remove(ctx, &envdv1.RemoveRequest{Path: "d"})),
		second(f.files.Remove(ctx, &envdv1.RemoveRequest{Path: "d/again"})))
	f.expectList(".", 9, "loose new new/a new/a/b new/place new/place/f")
}

func TestTrees(t *testing.T) {
	f := serve(t, "")
	for _, name := range []string{"keep", "sub/keep", "sub/a.log", "node_modules/x"} {
		f.put("path=src/"+name, name)
	}
	archive := f.http("GET", "/files?path=src&archive=tar&exclude=*.log&exclude=node_modules/", "")
	f.expect(f.put("path=copy&archive=tar", archive.body), 200, "[]")
	f.expectList("copy", 9, "copy/keep copy/sub copy/sub/keep")
	f.expect(f.http("GET", "/files?path=missing&archive=tar", ""), 404, "missing")
	f.expect(f.http("GET", "/files?path=src&archive=zip", ""), 400, "tar")

	guarded := serve(t, `"files_*": {paths: {deny: [sub]}}`)
	guarded.expect(guarded.put("path=.&archive=tar", archive.body), 403, "sub is denied")
}

func TestFileRules(t *testing.T) {
	f := serve(t, `"files_*": {paths: {deny: ["*.key"]}}, files_list: {limits: {max_entries: 3}}, files_download_stream: {limits: {max_bytes: 2}},
		files_upload_stream: {params: {overwrite: false, deny_extensions: [.exe]}, limits: {max_bytes: 4}}, files_mkdir: {enabled: false}`)
	check(t, os.WriteFile(f.dir+"/a.key", []byte("secret"), 0o600))
	check(t, os.Symlink("a.key", f.dir+"/link"))
	f.expect(f.put("path=f", "1234"), 200, `"f"`)
	f.expect(f.put("path=f", "5"), 409, "file_exists")
	f.expect(f.put("path=g", zipped("12345"), "Content-Encoding", "gzip"), 413, "4 bytes")
	f.expect(f.put("path=g.exe", ""), 403, "extension_not_allowed")
	f.expect(f.put("path=../g", ""), 403, "path_not_allowed")
	f.expect(f.http("GET", "/files?path=link", ""), 403, "path_denied")
	f.expect(f.http("GET", "/files?path=f", ""), 413, "2 bytes")
	f.expectList(".", 1, "f link")
	if archive := f.http("GET", "/files?path=.&archive=tar", ""); strings.Contains(archive.body, "secret") || !strings.Contains(archive.body, "1234") {
		t.Errorf("the archive is %.50q", archive.body)
	}
	expectKind(t, "a move", second(f.files.Move(t.Context(), &envdv1.MoveRequest{Source: "f", Destination: "f.exe"})), contract.ErrExtensionNotAllowed)
	expectKind(t, "mkdir", second(f.files.MakeDir(t.Context(), &envdv1.MakeDirRequest{Path: "d"})), contract.ErrEndpointDisabled)
	f.put("path=d/more", "")
	expectKind(t, "a long list", second(f.list(".", 2)), contract.ErrPayloadTooLarge)
}

func TestWatchers(t *testing.T) {
	f, ctx := serve(t, ""), t.Context()
	check(t, os.Mkdir(f.dir+"/sub", 0o755))
	expectKind(t, "a missing directory", second(f.files.CreateWatcher(ctx, &envdv1.CreateWatcherRequest{Path: "no"})), contract.ErrFileNotFound)
	poller, err := f.files.CreateWatcher(ctx, &envdv1.CreateWatcherRequest{Path: "sub"})
	stream, streamErr := f.files.WatchDir(ctx, &envdv1.WatchDirRequest{Recursive: true, IncludeEntry: true})
	check(t, err, streamErr)
	defer stream.Close()
	if !stream.Receive() || stream.Msg().GetStart() == nil {
		t.Fatalf("the stream began with %v, %v", stream.Msg(), stream.Err())
	}
	f.put("path=sub/f", "123")
	if stream.Receive(); stream.Msg().GetFilesystem().GetName() != "sub/f" || stream.Msg().GetFilesystem().GetEntry().GetSize() != 3 {
		t.Errorf("the stream gave %v", stream.Msg())
	}
	var polled []string
	fetch := &envdv1.GetWatcherEventsRequest{WatcherId: poller.GetWatcherId()}
	testbed.Eventually(t, "three events", func() bool {
		reply, err := f.files.GetWatcherEvents(ctx, fetch)
		check(t, err)
		for _, event := range reply.GetEvents() {
			polled = append(polled, event.GetName()+" "+event.GetType().String())
		}
		return len(polled) >= 3
	})
	if got := strings.Join(polled, ", "); got != "f EVENT_TYPE_CREATE, f EVENT_TYPE_CHMOD, f EVENT_TYPE_WRITE" {
		t.Errorf("polling gave %s", got)
	}
	check(t, second(f.files.RemoveWatcher(ctx, &envdv1.RemoveWatcherRequest{WatcherId: poller.GetWatcherId()})))
	expectKind(t, "a removed watcher", second(f.files.GetWatcherEvents(ctx, fetch)), contract.ErrRouteNotFound)
}
