// Files writes a file, watches a command change its directory, and walks the result.
package main

import (
	"context"
	"fmt"
	"io/fs"
	"log"
	"strings"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/server/embedded"
)

func main() {
	embedded.Main()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	sb, err := client.Create(ctx, client.Spec{})
	if err != nil {
		return err
	}
	defer sb.Kill(ctx)

	files := sb.Files()
	if err := files.Write(ctx, "data/names.txt", strings.NewReader("Rob\nKen\n")); err != nil {
		return err
	}
	events, err := files.Watch(ctx, "data", client.WatchOptions{})
	if err != nil {
		return err
	}
	if err := sb.Command(ctx, "sh", "-c", "sort data/names.txt > data/sorted.txt").Run(); err != nil {
		return err
	}
	for event, err := range events {
		if err != nil {
			return err
		}
		if fmt.Println(event.Op, event.Name); event.Op == client.FileWrite {
			break
		}
	}
	return fs.WalkDir(files.FS(ctx, "data"), ".", func(name string, _ fs.DirEntry, err error) error {
		fmt.Println("found", name)
		return err
	})
}
