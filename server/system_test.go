package server_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

func TestSystem(t *testing.T) {
	s := start(t, "")
	hostname, _ := os.Hostname()
	info := s.want("GET /system/info", "", 200, `{"os":"Linux","hostname":`+quote(hostname)+`}`)
	metrics := s.want("GET /system/metrics", "", 200, `{"memory_total_mb":`+digits(info["memory_total_mb"])+`}`)
	if used := metrics["memory_percent"].(float64); used <= 0 || used > 100 || info["cpu_count"].(float64) < 1 {
		t.Errorf("got %v and %v", info, metrics)
	}
	port := s.url[strings.LastIndex(s.url, ":")+1:]
	if want, got := fmt.Sprintf(`{"port":%s,"protocol":"tcp","address":"127.0.0.1","pid":%d}`, port, os.Getpid()), s.text("GET /ports", ""); !strings.Contains(got, want) {
		t.Errorf("%s lacks %s", got, want)
	}
}

func TestEnvironment(t *testing.T) {
	t.Setenv("ABX_SERVER_BROWSER", "unseen")
	s := start(t, "")
	s.want("POST /env", `{"vars":{"B":"2","A":"1","MY_KEY":"k"}}`, 200, `{"updated":["A","B","MY_KEY"]}`)
	s.want("POST /env", `{"vars":{"A":"no","PATH":"/"}}`, 403, `{"type":"PermissionError"}`)
	s.want("POST /env", `{"vars":{"A":1}}`, 400, `{"code":"env_invalid"}`)
	s.want("POST /env", `{"vars":{"A":"`+strings.Repeat("x", 200_000)+`"}}`, 400, `{"code":"env_invalid"}`)
	s.want("POST /env", ``, 200, `{"updated":[]}`)
	if got := s.text("GET /env?filter=A,+MY_KEY,ABX_SERVER_BROWSER", ""); got != `{"variables":{"A":"1"}}` {
		t.Errorf("got %s", got)
	}
	s.want("POST /shell", script(`echo $A$MY_KEY$ABX_SERVER_BROWSER`), 200, `{"stdout":"1k\n"}`)
}

func TestPackages(t *testing.T) {
	s := start(t, "")
	s.want("GET /packages?manager=apt", "", 400, `{}`)
	t.Run("pip", func(t *testing.T) {
		testbed.Need(t, "python3")
		s.write("site/Zz_demo-1.2.dist-info/METADATA", "Name: Zz-demo\nVersion: 1.2\n")
		s.write("json.py", "raise SystemExit(1)")
		s.want("POST /env", `{"vars":{"PYTHONPATH":"$DIR/site"}}`, 200, `{}`)
		if got := s.text("GET /packages", ""); !strings.Contains(got, `{"name":"Zz-demo","version":"1.2"}`) {
			t.Errorf("got %.300s", got)
		}
	})
	t.Run("npm", func(t *testing.T) {
		testbed.Need(t, "npm")
		s.write("package.json", `{"dependencies":{"demo":"1"}}`)
		s.write("node_modules/demo/package.json", `{"name":"demo","version":"1.0.3"}`)
		s.want("GET /packages?manager=npm", "", 200, `{"manager":"npm","packages":[{"name":"demo","version":"1.0.3"}]}`)
	})
}

func TestCodeRun(t *testing.T) {
	testbed.Need(t, "bash")
	s := start(t, `{"groups": ["dev_tools"], "endpoints": {"code_run": {"params": {"languages": ["bash", "python"]}}}}`)
	s.want("POST /code/run", `{"language":"BASH","code":"echo a; exit 2"}`, 200, `{"stdout":"a\n","exit_code":2,"language":"bash"}`)
	s.want("POST /code/run", `{"language":"bash","code":"#`+strings.Repeat("x", 300_000)+`\necho long"}`, 200, `{"stdout":"long\n"}`)
	s.want("POST /code/run", `{"language":"bash","code":"sleep 300","timeout":1}`, 408, `{"type":"TimeoutError"}`)
	s.want("POST /code/run", `{"language":"node","code":"1"}`, 403, `{"code":"language_not_allowed"}`)
	s.want("POST /code/run", `{"language":"cobol","code":"1"}`, 400, `{}`)
	testbed.Need(t, "python3")
	s.want("POST /code/run", `{"code":"print(2+2)"}`, 200, `{"stdout":"4\n","language":"python"}`)
}

func TestGit(t *testing.T) {
	testbed.Need(t, "git")
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	prepare := func(policy string) *site {
		s := start(t, policy)
		s.want("POST /shell", script(`git init -q -b trunk && mkdir sub && seq 9 >old && echo 1 >sub/é.txt && echo 1 >sub/a.key && git add . &&
			git -c user.name=t -c user.email=t@example.com commit -qm first && git mv old new && echo 2 >sub/é.txt && echo 2 >sub/a.key && touch 'a b'`), 200, `{"exit_code":0}`)
		return s
	}
	s := prepare(`{"groups": ["dev_tools"]}`)
	s.want("GET /git/status", "", 200, `{"branch":"trunk","clean":false,"files":[{"path":"old -> new","status":"renamed"},
		{"path":"sub/a.key"},{"path":"sub/é.txt","status":"modified"},{"path":"a b","status":"untracked"}]}`)
	s.want("GET /git/diff", "", 200, `{"stats":{"files_changed":2,"insertions":2,"deletions":2}}`)
	s.want("GET /git/diff?staged=true", "", 200, `{"stats":{"files_changed":1,"insertions":0}}`)
	s.want("GET /git/diff?path=sub&file=../new", "", 400, `{}`)
	s.want("GET /git/status?path=none", "", 400, `{"type":"GitError"}`)
	s.write("new", strings.Repeat("long line\n", 200_000))
	if diff := s.want("GET /git/diff?file=new", "", 200, `{"stats":{"insertions":200000}}`)["diff"].(string); !strings.HasSuffix(diff, "\n... (truncated at 1MB)") {
		t.Errorf("a diff of %d bytes is not marked", len(diff))
	}

	s = prepare(`{"groups": ["dev_tools"], "endpoints": {"git_*": {"paths": {"allow": ["$DIR/sub"], "deny": ["*.key"]}}}}`)
	s.want("GET /git/status", "", 200, `{"files":[{"path":"sub/é.txt"}]}`)
	s.want("GET /git/diff?file=%C3%A9.txt", "", 200, `{"stats":{"files_changed":1}}`)
	for _, query := range []string{"", "file=a.key", "file=."} {
		s.want("GET /git/diff?"+query, "", 403, `{"code":"path_denied"}`)
	}
}
