package server_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gorilla/websocket"
)

// socketSite serves a page, and greets each WebSocket.
func socketSite(sockets *sync.Map) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !websocket.IsWebSocketUpgrade(r) {
			fmt.Fprint(w, "<title>Site</title>")
			return
		}
		sockets.Store(r.URL.Path, true)
		upgrader := websocket.Upgrader{CheckOrigin: func(*http.Request) bool { return true }}
		if conn, err := upgrader.Upgrade(w, r, nil); err == nil {
			defer conn.Close()
			_ = conn.WriteMessage(websocket.TextMessage, []byte("hello"))
			_, _, _ = conn.ReadMessage()
		}
	})
}

// trustTestServers makes the browser accept the certificate of httptest's servers.
func trustTestServers(t *testing.T) {
	useChromium(t)
	wrapper := os.Getenv("ABX_SERVER_BROWSER")
	source, err := os.ReadFile(wrapper)
	check(t, err)
	check(t, os.WriteFile(wrapper, []byte(strings.Replace(string(source), `"$@"`, `--ignore-certificate-errors "$@"`, 1)), 0o755))
}

// openSocket is a script that gives a WebSocket's first message, or "refused".
func openSocket(webURL string) string {
	return `new Promise(done => { const s = new WebSocket("ws` + strings.TrimPrefix(webURL, "http") + `"); s.onmessage = e => done(e.data); s.onerror = () => done("refused") })`
}

func (s *site) browse(url string) {
	s.t.Helper()
	s.want("POST /browser/navigate", `{"wait_until":"load","timeout":120000,"url":"`+url+`"}`, 200, `{"title":"Site"}`)
}

func (s *site) evaluate(script, want string) {
	s.t.Helper()
	s.want("POST /browser/evaluate", `{"timeout":120000,"script":`+quote(script)+`}`, 200, `{"result":`+quote(want)+`}`)
}

func TestBrowserRulesCoverSocketsAndWebRTC(t *testing.T) {
	trustTestServers(t)
	var sockets sync.Map
	plain, secure, partly := httptest.NewServer(socketSite(&sockets)), httptest.NewTLSServer(socketSite(&sockets)), httptest.NewTLSServer(socketSite(&sockets))
	defer plain.Close()
	defer secure.Close()
	defer partly.Close()

	// Nothing at all may reach this address, by TCP or by UDP.
	var leaks atomic.Int32
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	defer udp.Close()
	go func() {
		for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
			leaks.Add(1)
			conn.Close()
		}
	}()
	go func() {
		if _, _, err := udp.ReadFrom(make([]byte, 2048)); err == nil {
			leaks.Add(1)
		}
	}()
	expectNoLeak := func(by string) {
		t.Helper()
		if leaks.Swap(0) > 0 {
			t.Errorf("%s reached the refused address", by)
		}
	}

	s := start(t, fmt.Sprintf(`{"groups": ["browser"], "endpoints": {"browser_navigate": {"params": {"allow_loopback": true,
		"url_allow": ["%s/*", "%s/*", "%s/docs/*"], "url_deny": ["%[1]s/admin*"]}}}}`, plain.URL, secure.URL, partly.URL))
	s.browse(partly.URL + "/docs/")
	s.browse(secure.URL + "/")
	s.browse(plain.URL + "/")
	s.evaluate(openSocket(plain.URL+"/chat"), "hello")
	s.evaluate(openSocket(secure.URL+"/chat"), "hello")
	for _, refused := range []string{plain.URL + "/admin", partly.URL + "/admin", "http://" + tcp.Addr().String(), "https://" + tcp.Addr().String()} {
		s.evaluate(openSocket(refused), "refused")
		s.evaluate(`new Promise(done => new Worker(URL.createObjectURL(new Blob([`+quote(openSocket(refused)+".then(postMessage)")+`]))).onmessage = e => done(e.data))`, "refused")
	}
	if _, reached := sockets.Load("/admin"); reached {
		t.Error("a WebSocket reached a refused path")
	}
	expectNoLeak("a WebSocket")

	// A server that is reached never answers, and gathering would then go on for long.
	s.evaluate(fmt.Sprintf(`new Promise(async done => {
		const peer = new RTCPeerConnection({iceServers: [{urls: ["stun:%s", "turn:%s?transport=tcp"], username: "u", credential: "c"}]});
		peer.onicegatheringstatechange = () => peer.iceGatheringState === "complete" && done("tried");
		setTimeout(() => done("tried"), 5000);
		peer.createDataChannel("d");
		await peer.setLocalDescription();
	})`, udp.LocalAddr(), tcp.Addr()), "tried")
	expectNoLeak("WebRTC")
	s.evaluate(fmt.Sprintf(`new WebTransport("https://%s/").ready.then(() => "open", () => "refused")`, udp.LocalAddr()), "refused")
	expectNoLeak("WebTransport")
}

func TestBrowserStillUsesTheSandboxsProxy(t *testing.T) {
	trustTestServers(t)
	var sockets sync.Map
	plain, secure := httptest.NewServer(socketSite(&sockets)), httptest.NewTLSServer(socketSite(&sockets))
	defer plain.Close()
	defer secure.Close()
	// Only this proxy knows where site.test is, and it goes nowhere else.
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		behind := map[string]*httptest.Server{"site.test:80": plain, "site.test:443": secure}[r.Host]
		if r.Method != http.MethodConnect || behind == nil {
			socketSite(&sockets).ServeHTTP(w, r)
			return
		}
		far, err := net.Dial("tcp", behind.Listener.Addr().String())
		if err != nil {
			return
		}
		defer far.Close()
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far) }()
		_, _ = io.Copy(far, near)
	}))
	defer proxy.Close()
	t.Setenv("http_proxy", proxy.URL)
	t.Setenv("https_proxy", proxy.URL)
	t.Setenv("no_proxy", "localhost,127.0.0.0/8")

	s := start(t, `{"groups": ["browser"]}`)
	for _, url := range []string{"http://site.test/", "https://site.test/"} {
		s.browse(url)
		s.evaluate(openSocket(url+"chat"), "hello")
	}
	// The exceptions to the proxy are none to the rules, which refuse loopback by default.
	s.evaluate(openSocket(secure.URL+"/local"), "refused")
	if _, reached := sockets.Load("/local"); reached {
		t.Error("a WebSocket reached loopback")
	}
}
