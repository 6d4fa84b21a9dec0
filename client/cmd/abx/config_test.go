package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/provider"
)

func TestConfigRefusesAMisspeltKey(t *testing.T) {
	home := t.TempDir()
	t.Setenv("ABX_HOME", home)
	for key, nearest := range map[string]string{
		"docker.hots": "docker.host", "Docker.Host": "docker.host", "kubernetes.name_space": "kubernetes.namespace",
		"e2b.apikey": "e2b.api_key", "provder": "provider",
	} {
		for _, args := range [][]string{{"config", "set", key, "x"}, {"config", "get", key}} {
			got := abxWithInput(t, "", args...)
			if got.status != exitFailure {
				t.Errorf("abx %q: %+v", args, got)
			}
			contains(t, got.stderr, `the nearest is "`+nearest+`"`)
		}
	}
	if stored, _ := os.ReadDir(home); len(stored) > 0 {
		t.Errorf("a refused key left %v", stored)
	}

	abx(t, "config", "delete", "docker.hots")
	abx(t, "config", "set", "docker.network", "sandboxes-net")
	contains(t, abx(t, "config"), "docker.network", "sandboxes-net")
	contains(t, abxWithInput(t, "", "config", "set", "acme.zone", "north").stderr, `no provider named "acme"`)
	contains(t, abx(t, "config", "get", "acme.zone"), "north")
}

func TestProvidersDeclareTheKeysThatTheyRead(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	t.Setenv("KUBECONFIG", os.DevNull)
	read := map[string]bool{}
	for _, name := range provider.Names() {
		_, _ = provider.Open(name, func(key string) string {
			read[key] = true
			return map[string]string{"e2b.api_key": "unused"}[key]
		})
	}
	for key := range read {
		if !slices.Contains(config.Names(), key) {
			t.Errorf("%s is read and not declared", key)
		}
	}
	for _, key := range config.Names() {
		if strings.Contains(key, ".") && !read[key] {
			t.Errorf("%s is declared and not read", key)
		}
	}
}
