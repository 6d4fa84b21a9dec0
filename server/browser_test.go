package server_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	_ "image/jpeg"
	_ "image/png"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

const shopPage = `<!doctype html><meta charset=utf-8><title>Shop</title><body style="margin:0;font:20px sans-serif">
<div id=logo style="width:200px;height:80px;background:#f00;color:#fff">Shop</div>
<form action=/found><input name=q id=q value=old> <input type=submit value="Search now"></form>
<button hidden>Add to cart</button><button onclick="this.textContent='Added'; console.warn('added', 1)"><b>Add</b> to cart</button>
<button id=ask onclick="confirm('Sure?'); document.title = 'asked'">It's "on"</button><button id=off disabled>Off</button>
<div style="height:2000px"></div><p id=end>The end</p><script>const secret = "Add to cart"</script>`

// useChromium names a Chromium that can reach nothing but the test's own servers.
func useChromium(t *testing.T) {
	wrapper := filepath.Join(t.TempDir(), "chromium")
	check(t, os.WriteFile(wrapper, fmt.Appendf(nil, "#!/bin/sh\necho $$ >%s.pid\nexec %s --no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \"$@\"\n",
		wrapper, testbed.Need(t, "chromium")), 0o755))
	t.Setenv("ABX_SERVER_BROWSER", wrapper)
}

func decoded(t *testing.T, value any) []byte {
	t.Helper()
	text, _ := value.(string)
	data, err := base64.StdEncoding.DecodeString(text)
	check(t, err)
	return data
}

func TestBrowser(t *testing.T) {
	useChromium(t)
	var leaks atomic.Int32
	denied := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { leaks.Add(1) }))
	defer denied.Close()
	pages := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		switch r.URL.Path {
		case "/":
			fmt.Fprint(w, shopPage)
		case "/found":
			fmt.Fprint(w, "<title>Found</title>", r.FormValue("q"))
		case "/moved":
			http.Redirect(w, r, "/", http.StatusFound)
		case "/away":
			http.Redirect(w, r, denied.URL, http.StatusFound)
		case "/leaky":
			fmt.Fprintf(w, `<title>Leaky</title><img src=%s/a><iframe src=%[1]s/b></iframe><script src=%[1]s/c></script>`, denied.URL)
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer pages.Close()
	s := start(t, `{"groups": ["browser"], "endpoints": {"browser_navigate": {"params": {"allow_loopback": true, "url_deny": ["`+denied.URL+`*"]}}}}`)
	open := func(path string, status int, want string) {
		t.Helper()
		s.want("POST /browser/navigate", `{"wait_until":"load","timeout":120000,"url":"`+pages.URL+path+`"}`, status, want)
	}
	evaluate := func(script, want string) {
		t.Helper()
		s.want("POST /browser/evaluate", `{"timeout":120000,"script":`+quote(script)+`}`, 200, `{"result":`+want+`}`)
	}
	click := func(selector string) {
		t.Helper()
		s.want("POST /browser/click", `{"timeout":120000,"selector":`+quote(selector)+`}`, 200, `{"clicked":true}`)
	}
	picture := func(body, want, format string, minHeight int) image.Image {
		t.Helper()
		got, kind, err := image.Decode(bytes.NewReader(decoded(t, s.want("POST /browser/screenshot", body, 200, want)["image_base64"])))
		check(t, err)
		if kind != format || got.Bounds().Dy() < minHeight {
			t.Errorf("%s gave a %s of %v", body, kind, got.Bounds())
		}
		return got
	}

	s.want("POST /browser/navigate", `{"timeout":120000,"url":"`+pages.URL+`/moved"}`, 200, `{"url":"`+pages.URL+`/","title":"Shop","status":200}`)
	picture(`{}`, `{"width":1280,"height":720}`, "png", 2000)
	picture(`{"full_page":false,"format":"jpeg"}`, `{"width":1280,"height":720}`, "jpeg", 720)
	if r, g, _, _ := picture(`{"selector":"#logo"}`, `{"width":200,"height":80}`, "png", 80).At(190, 70).RGBA(); r != 0xffff || g != 0 {
		t.Error("the logo is not red")
	}
	s.want("POST /browser/screenshot", `{"selector":"#none"}`, 404, `{"type":"ValueError"}`)
	if pdf := decoded(t, s.want("POST /browser/pdf", `{}`, 200, `{"pages":3}`)["pdf_base64"]); !bytes.HasPrefix(pdf, []byte("%PDF-")) {
		t.Errorf("not a PDF: %.20q", pdf)
	}

	click("text=add TO cart")
	click(`text=it's "on"`)
	click("xpath=//p[@id='end']")
	if reply := s.want("GET /browser/content?type=text", "", 200, `{"title":"asked"}`); !strings.Contains(reply["content"].(string), "Added") {
		t.Errorf("the button was not clicked: %q", reply["content"])
	}
	if html := s.want("GET /browser/content", "", 200, `{}`)["content"].(string); !strings.HasPrefix(html, "<!DOCTYPE html><html>") {
		t.Errorf("the HTML begins %.40q", html)
	}
	var logs string
	testbed.Eventually(t, "the console has the message", func() bool {
		logs += s.text("GET /browser/console", "")
		return strings.Contains(logs, `"type":"warning","text":"added 1"`)
	})
	s.want("POST /browser/click", `{"selector":"#off","timeout":200}`, 500, `{"type":"TimeoutError"}`)
	s.want("POST /browser/click", `{"selector":"##"}`, 400, `{"type":"ValueError"}`)

	evaluate("1 + 1", "2")
	evaluate("async () => ({a: [null, 'é']})", `{"a":[null,"é"]}`)
	evaluate("function() { return undefined }", "null")
	s.want("POST /browser/evaluate", `{"script":"nope()"}`, 500, `{"kind":"code_execution"}`)
	s.want("POST /browser/evaluate", `{"script":"while (true);","timeout":200}`, 500, `{"type":"TimeoutError"}`)
	evaluate("document.title", `"asked"`)

	s.want("POST /browser/type", `{"selector":"#q","text":"er","delay":0}`, 200, `{"typed":true,"text":"er"}`)
	evaluate("q.value", `"older"`)
	s.want("POST /browser/type", `{"selector":"#q","text":"Tea ✓","delay":0,"clear":true}`, 200, `{"typed":true}`)
	click(`text="Search now"`)
	s.want("GET /browser/content?type=text", "", 200, `{"title":"Found","content":"Tea ✓"}`)

	open("/nothing", 200, `{"status":404}`)
	open("/away", 403, `{"code":"url_not_allowed"}`)
	open("/leaky", 200, `{"title":"Leaky"}`)
	evaluate(`fetch("`+denied.URL+`", {mode: "no-cors"}).then(() => "sent", () => "refused")`, `"refused"`)
	evaluate(`new Promise(done => {
		const source = 'fetch("`+denied.URL+`", {mode: "no-cors"}).then(() => "sent", () => "refused").then(postMessage)';
		new Worker(URL.createObjectURL(new Blob([source]))).onmessage = event => done(event.data);
	})`, `"refused"`)
	if leaks.Load() != 0 {
		t.Errorf("%d requests reached the denied server", leaks.Load())
	}

	pidFile := os.Getenv("ABX_SERVER_BROWSER") + ".pid"
	s.want("POST /shell", script("kill -9 $(cat "+pidFile+")"), 200, `{"exit_code":0}`)
	testbed.Eventually(t, "a new browser takes over", func() bool {
		status, _ := s.call("GET /browser/content", "")
		return status == 200
	})
	open("/", 200, `{"title":"Shop"}`)
	pid, err := os.ReadFile(pidFile)
	check(t, err)
	if s.stop(); alive(string(pid)) {
		t.Error("the browser outlived the server")
	}
}

func TestBrowserRefusals(t *testing.T) {
	t.Setenv("ABX_SERVER_BROWSER", "no-such-browser")
	s := start(t, `{"groups": ["browser"]}`)
	s.want("GET /browser/content", "", 503, `{"type":"RuntimeError"}`)
	s.want("GET /browser/console", "", 200, `{"logs":[]}`)
	s.want("POST /browser/navigate", `{"url":"`+s.url+`"}`, 403, `{"code":"url_denied"}`)
	s.want("POST /browser/navigate", `{"url":"file://$DIR"}`, 400, `{"code":"url_invalid"}`)

	t.Setenv("ABX_SERVER_BROWSER", "false")
	start(t, `{"groups": ["browser"]}`).want("GET /browser/content", "", 503, `{"kind":"browser_unavailable"}`)
}
