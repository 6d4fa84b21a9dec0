package config_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/contract"
)

func init() { config.DeclareProviderKeys("docker", "host", "runtime", "network", "relay") }

func TestKeysInALikelyPlaceAreObeyed(t *testing.T) {
	t.Setenv("HOME", "/home/ann")
	c, err := load(t, map[string]string{
		".env":        "ABX_TEMPLATE_DIR=~/templates\nGITHUB_TOKEN=~/x",
		"config.toml": "server_binary = '~/bin/abx-server'\n[transport]\nprovider = 'docker'\n[docker]\nruntime = 'runsc'\n[providers.my-cloud]\nnetwork = 'a'",
	}, nil)
	if err != nil || len(c.Warnings) > 0 {
		t.Fatal(err, c.Warnings)
	}
	for key, want := range map[string]string{
		"docker.runtime": "runsc", "provider": "docker", "server_binary": "/home/ann/bin/abx-server", "template_dir": "/home/ann/templates", "github_token": "~/x",
	} {
		if got := c.Get(key); got != want {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
}

func TestIgnoredSettings(t *testing.T) {
	const runtime = "did you mean runtime under [providers.docker]?"
	for _, c := range []struct {
		file, text, place, cure string
		stopsCreate             bool
	}{
		{"config.toml", "[providers.docker]\n# runtme\nruntme = 'runsc'", "config.toml:3:", runtime, true},
		{"config.toml", "[providers.dokcer]\nruntime = 'runsc'", "config.toml:2:", runtime, true},
		{"config.toml", "[providers.podman]\nruntime = 'runsc'", "config.toml:2:", runtime, true},
		{"config.toml", "[provider.docker]\nruntime = 'runsc'", "config.toml:2:", runtime, true},
		{"config.toml", "[core]\nruntime = 'runsc'", "config.toml:2:", runtime, true},
		{"config.toml", "docker_runtime = 'runsc'", "config.toml:1:", runtime, true},
		{"config.toml", "[core]\nprovder = 'docker'", "config.toml:2:", "provider under [core]", true},
		{"config.toml", "[[providers.docker]]\nruntime = 'runsc'", "config.toml:1:", "no such setting", true},
		{"config.toml", "[sandbox]\nmemory = 512", "config.toml:2:", "no such setting", true},
		{"config.toml", "[providers.docker]\nruntime = 'runc'\n[docker]\nruntime = 'runsc'", "config.toml:4:", "keep one of them", true},
		{"config.toml", "provider = 'docker'\n[core]\nprovider = 'local'", "config.toml:1:", "since core.provider says otherwise", true},
		{".env", "ABX_DOCKER_RUNTME=runsc", ".env", "did you mean ABX_DOCKER_RUNTIME?", true},
		{"project", "ABX_DOCKER_RUNTIME=runsc", "project", "abx config set", true},

		{"config.toml", "[transport]\nhttp_timout = 5", "config.toml:2:", "http_timeout under [transport]", false},
		{"config.toml", "[ui]\ncolour = true", "config.toml:2:", "no such setting", false},
		{"config.toml", "[providers.e2b]\napi_key = 's3cret'", "config.toml:2:", "set ABX_E2B_API_KEY", false},
	} {
		environment := map[string]string{"ABX_PROVIDER": "docker"}
		got, err := load(t, map[string]string{c.file: c.text}, environment)
		warnings := strings.Join(got.Warnings, "\n")
		if err != nil || !strings.Contains(warnings, c.place) || !strings.Contains(warnings, c.cure) || strings.Contains(warnings, "s3cret") {
			t.Errorf("%q: got %q, %v; want %s and %q", c.text, warnings, err, c.place, c.cure)
		}
		if err := got.CheckIsolation(); errors.Is(err, contract.ErrConfig) != c.stopsCreate {
			t.Errorf("%q: creating gives %v", c.text, err)
		}
	}
}

func TestAProjectsChoiceOfAnotherProviderStopsCreate(t *testing.T) {
	for chosen, stopsCreate := range map[string]bool{"kubernetes": true, "Docker": false} {
		c, err := load(t, map[string]string{"project": "ABX_PROVIDER=" + chosen, "config.toml": "provider = 'docker'"}, nil)
		if err != nil || c.Get("provider") != "docker" {
			t.Fatalf("%s: the provider is %q, %v", chosen, c.Get("provider"), err)
		}
		if err := c.CheckIsolation(); errors.Is(err, contract.ErrConfig) != stopsCreate {
			t.Errorf("%s: creating gives %v", chosen, err)
		}
	}
}

func TestSyntaxErrorsNameTheLineAndTheCure(t *testing.T) {
	for _, c := range []struct{ file, text, line, cure string }{
		{"config.toml", "[core]\nprovider = docker", "line 2", "between two double quotes"},
		{"config.toml", "[core]\nprovider = “docker”", "line 2", "straight quotes"},
		{"config.toml", "[core]\nprovider: docker", "line 2", "equals sign"},
		{"config.toml", "\n[core\n", "line 2", "write a section"},
		{"config.toml", "\n\nserver_binary = \"C:\\Users\\ann\"", "line 3", "single quotes"},
		{"config.toml", "[core]\na = 1\n\n[core]\nb = 2\n", "line 4", "once"},
		{"config.toml", "a = 1\na = 2\nb = 3", "line 2", "once"},
		{"config.toml", "[core]\ra = 1\r", "line 1", "LF or CRLF"},
		{".env", "A=1\n\nABX_E2B_API_KEY s3cret\nB=2", "line 3", "VARIABLE=value"},
		{".env", "A=1\r\nABX_E2B_API_KEY=\"s3cret\r\nB=2\r\n", "line 2", "unclosed quote"},
	} {
		_, err := load(t, map[string]string{c.file: c.text}, nil)
		if err == nil || !strings.Contains(err.Error(), c.file+": "+c.line) || !strings.Contains(err.Error(), c.cure) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got %v, want %s and %q", c.text, err, c.line, c.cure)
		}
	}
}
