//go:build linux

package stored_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/templatespec"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/client/session"
	"github.com/agent-sandbox-go/abx/contract"
)

var fullTemplate = `name: kit
version: 1.2.3
description: A kit
author: ann
license: MIT
tags: [a]
aliases: [box]
capabilities: [shell]
ports: [9000]
generation: 2
base: debian
env: {A: "1"}
user: ann
workdir: /srv
resources: {cpu: 2, memory: 512}
start_cmd: serve
ready_cmd: probe
smoke: [{command: hello, args: {n: 1}, expect: {ok: true}}]
spec_version: 4
server:
  ` + strings.ReplaceAll(fullPolicy, "\n", "\n  ")

func TestTemplatesLabelsAndSessionsOfTheRelease(t *testing.T) {
	old, today := releases(t)
	file := old.save("template.yaml", fullTemplate)
	t.Cleanup(func() { old.abx("kill", "--all", "--yes") })
	stored := decode[struct {
		ImageLabels     map[string]string
		ContainerRecord string
		Session         json.RawMessage
	}](t, old.run("oldclient", file))

	expectSame(old, today, "template", "check", file)
	expectSame(old, today, "template", "info", "box")

	labelled, err := templatespec.FromLabels(stored.ImageLabels)
	testbed.Check(t, err)
	expectWhole(t, "the image's label", old.abx("template", "check", "--json", file), encode(t, labelled))
	record, err := containers.ParseRecord(stored.ContainerRecord)
	testbed.Check(t, err)
	expectWhole(t, "the container's label", stored.ContainerRecord, record.String())

	sessions, err := session.Open(session.Options{Client: client.Options{Settings: func(key string) string {
		return map[string]string{contract.ConfigHome: filepath.Join(old.home, "abx")}[key]
	}}})
	testbed.Check(t, err)
	work, err := sessions.Get("work")
	testbed.Check(t, err)
	expectWhole(t, "the session", string(stored.Session), encode(t, work))
	sb, err := sessions.Connect(t.Context(), "work")
	testbed.Check(t, err)
	testbed.Check(t, sb.Close())
}

// No engine runs here, so the names that the release wrote are listed.
func TestTheLabelNamesOfTheRelease(t *testing.T) {
	for released, today := range map[string]string{
		"dev.abx.id": containers.IDLabel, "dev.abx.sandbox": containers.RecordLabel, "dev.abx.snapshot": containers.SnapshotLabel,
		"dev.abx.deadline": containers.DeadlineAnnotation, "dev.abx.start-by": containers.StartByAnnotation,
	} {
		if today != released {
			t.Errorf("%s is now %s, so the release's containers and Pods would not be read", released, today)
		}
	}
}

func TestTheIndexCopyOfTheRelease(t *testing.T) {
	old, today := releases(t)
	index := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "templates: [{name: kit, repo: ann/kits, path: kit, ref: v1, description: A kit, tags: [a], status: official}]")
	}))
	defer index.Close()
	search := []string{"template", "search", "--json", "--index-url", index.URL}
	fetched := old.abx(search...)
	index.Close()
	expectWhole(t, "the index", fetched, today.abx(search...))
}

func TestTheConfigurationOfTheRelease(t *testing.T) {
	old, today := releases(t)
	values := map[string]string{
		"provider": "docker", "server_binary": `/opt/my "abx"/server`, "default_template": "kit", "reconnect_timeout": "7.5", "http2": "off",
		"log_level": "info", "region": "cn-beijing", "sandbox_base_url": "https://cloud.test", "e2b.domain": "e2b.test",
		"e2b.api_key": "a$b #c", "docker.runtime": "runsc", "kubernetes.node_selector": "a=b,c=d", "my-cloud.zone": "north",
	}
	for key, value := range values {
		old.abx("config", "set", key, value)
	}
	for key := range values {
		expectSame(old, today, "config", "get", key)
	}
	if output, _ := today.command("abx", "config").CombinedOutput(); strings.Contains(string(output), "warning") {
		t.Errorf("a setting is no longer read:\n%s", output)
	}
}
