package config_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/contract"
)

// load writes files into a fresh home ("project" is the project's .env) and loads them.
func load(t *testing.T, files, environment map[string]string) (*config.Config, error) {
	home := t.TempDir()
	for _, key := range contract.ConfigKeys() {
		t.Setenv(key.Variable, environment[key.Variable])
	}
	t.Setenv("ABX_HOME", home)
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(home, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return config.Load(config.Sources{ProjectFile: filepath.Join(home, "project")})
}

func TestPrecedence(t *testing.T) {
	files := map[string]string{"project": "ABX_HTTP_TIMEOUT=2", ".env": "ABX_HTTP_TIMEOUT=3", "config.toml": "[transport]\nhttp_timeout = 4"}
	environment := map[string]string{"ABX_HTTP_TIMEOUT": "1"}
	for _, step := range [][2]string{{"1", ""}, {"2", "project"}, {"3", ".env"}, {"4", "config.toml"}, {"30", ""}} {
		c, err := load(t, files, environment)
		if err != nil || c.Get("http_timeout") != step[0] {
			t.Fatalf("got %+v, %v; want %s", c.Value("http_timeout"), err, step[0])
		}
		delete(files, step[1])
		environment["ABX_HTTP_TIMEOUT"] = " "
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	c, err := load(t, map[string]string{
		".env": "\ufeff# keys\r\nexport ABX_SANDBOX_API_KEY = \"a$b\" \r\nABX_HTTP2=Off\r\n",
		"config.toml": "\ufeff[Transport]\r\nLog_Level = ' debug '\r\nregion = 'a'\r\ngithub_token = 'never read'\r\n" +
			"[providers.alicloud-express]\r\nregion = 'CN-Beijing'\r\n[providers.my-cloud]\r\nzone = 7\r\n",
	}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for key, want := range map[string]string{
		"sandbox_api_key": "a$b", "http2": "false", "log_level": "DEBUG", "github_token": "", "my-cloud.zone": "7",
		"sandbox_base_url": "https://api.cn-beijing.e2b.fc.aliyuncs.com",
	} {
		if got := c.Get(key); got != want {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
}

func TestBadValuesNameTheirSource(t *testing.T) {
	for want, c := range map[string]struct{ files, environment map[string]string }{
		"the variable ABX_HTTP2 must be true or false": {nil, map[string]string{"ABX_HTTP2": "maybe"}},
		"ABX_HTTP_TIMEOUT in ":                         {map[string]string{".env": "ABX_HTTP_TIMEOUT=0"}, nil},
		"config.toml must be letters":                  {map[string]string{"config.toml": "[transport]\nregion='evil.example/'"}, nil},
		"config.toml: line 2":                          {map[string]string{"config.toml": "\nregion = "}, nil},
		"upgrade abx":                                  {map[string]string{"config.toml": "version = 2"}, nil},
		"VARIABLE=value":                               {map[string]string{".env": "ABX_SANDBOX_API_KEY s3cret"}, nil},
	} {
		if _, err := load(t, c.files, c.environment); !errors.Is(err, contract.ErrConfig) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestProjectFileIsNotTrusted(t *testing.T) {
	t.Setenv("OTHER_SECRET", "s3cret")
	project := map[string]string{"project": "ABX_HOME=/x\nABX_PROVIDER=e2b\nABX_SERVER_BINARY=./x\nABX_DOCKER_HOST=x\n" +
		"ABX_SANDBOX_BASE_URL=https://x.test\nABX_E2B_BASE_URL=https://x.test\nABX_E2B_API_KEY=$OTHER_SECRET"}
	c, err := load(t, project, map[string]string{"ABX_SANDBOX_API_KEY": "mine"})
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range []string{"home", "provider", "server_binary", "docker.host", "sandbox_base_url"} {
		if value := c.Value(key); value.Layer == config.Dotenv {
			t.Errorf("the project chose %s", key)
		}
	}
	if c.Get("e2b.base_url") != "https://x.test" || c.Get("e2b.api_key") != "$OTHER_SECRET" || len(c.Warnings) != 4 {
		t.Errorf("its own key and endpoint: %q, %q; warnings %q", c.Get("e2b.base_url"), c.Get("e2b.api_key"), c.Warnings)
	}
}

func TestSetKeepsTheRest(t *testing.T) {
	c, err := load(t, map[string]string{"config.toml": "# mine\n[transport]\nregion = 'a' \nhttp2 = true\n\n[other]\nregion = 'b'"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	var path string
	for _, pair := range [][2]string{{"github_token", "a$b #c"}, {"region", "c"}, {"http2", ""}, {"e2b.domain", "x.test"}} {
		if path, err = c.Set(pair[0], pair[1]); err != nil {
			t.Fatal(err)
		}
	}
	want := "# mine\n[transport]\nregion = \"c\"\n\n[other]\nregion = 'b'\n\n[providers.e2b]\ndomain = \"x.test\"\n"
	if got, _ := os.ReadFile(path); string(got) != want {
		t.Errorf("got:\n%s", got)
	}
	again, _ := config.Load(config.Sources{})
	if info, err := os.Stat(again.Value("github_token").File); err != nil || info.Mode() != 0o600 || again.Get("github_token") != "a$b #c" {
		t.Errorf("the secret is %q in %v, %v", again.Get("github_token"), info, err)
	}
	for _, pair := range [][2]string{{"regoin", "a"}, {"http2", "maybe"}, {"home", "/x"}} {
		if _, err := c.Set(pair[0], pair[1]); !errors.Is(err, contract.ErrConfig) {
			t.Errorf("%v: %v", pair, err)
		}
	}
}
