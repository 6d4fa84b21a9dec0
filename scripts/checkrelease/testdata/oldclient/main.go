// Command oldclient is compiled against the baseline, and uses that release's packages to
// store a built template and a session under ABX_HOME. It prints the labels of the template's
// image and of a container, and what it reads back of the session.
//
//	oldclient TEMPLATE
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/launch"
	"github.com/agent-sandbox-go/abx/client/session"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract/control"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	t := must(template.Load(os.Args[1]))
	store := catalog.Store(filepath.Join(os.Getenv("ABX_HOME"), "templates"))
	must(0, store.Record(catalog.Entry{Template: t, Image: "registry.test/kit@sha256:0123", Pushed: true}))

	metadata := map[string]string{"team": "red"}
	sessions := must(session.Open(session.Options{}))
	must(sessions.Start(context.Background(), "work", client.Spec{Template: "base", Metadata: metadata, Lifetime: 10 * time.Minute}))
	must(sessions.Connect(context.Background(), "work"))

	record := launch.NewRecord(client.Spec{
		Template: t.Name, Image: "kit:1", User: "ann", Workdir: "/srv", Metadata: metadata,
		Resources: client.Resources{CPUs: 1.5, MemoryMiB: 512, DiskMiB: 1024, Processes: 64},
	})
	must(0, json.NewEncoder(os.Stdout).Encode(map[string]any{
		"ImageLabels":     map[string]string{control.TemplateLabel: must(launch.Label(t))},
		"ContainerRecord": record.String(),
		"Session":         must(sessions.Get("work")),
	}))
}
