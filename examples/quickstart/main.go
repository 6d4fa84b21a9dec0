// Quickstart does an agent's job in a real sandbox: it uploads a project, runs
// its tests, mends a bug and downloads the result. `make demo` runs it.
package main

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/server/embedded"
)

//go:embed project
var sample embed.FS

func main() {
	embedded.Main() // this program is its own abx-server, so there is nothing to install
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	host, err := os.MkdirTemp("", "quickstart")
	if err != nil {
		return err
	}
	defer os.RemoveAll(host)
	if err := os.CopyFS(host, sample); err != nil {
		return err
	}

	began := time.Now()
	sb, err := client.Create(ctx, client.Spec{Lifetime: time.Minute})
	if err != nil {
		return err
	}
	defer sb.Kill(ctx)
	fmt.Printf("Created %s in %v.\n", sb.ID(), time.Since(began).Round(time.Millisecond))

	if err := sb.Files().Upload(ctx, filepath.Join(host, "project"), "project"); err != nil {
		return err
	}
	fmt.Println("\nUploaded a project. Its tests:")
	if err := runTests(ctx, sb); errors.Is(err, client.ErrExitStatus) {
		fmt.Println("\nMending slug.sh, and running them again:")
		if err := mend(ctx, sb); err != nil {
			return err
		}
		if err := runTests(ctx, sb); err != nil {
			return err
		}
	} else if err != nil {
		return err
	}

	report := filepath.Join(host, "report.txt")
	if err := sb.Files().Download(ctx, "project/report.txt", report); err != nil {
		return err
	}
	text, err := os.ReadFile(report)
	if err != nil {
		return err
	}
	fmt.Printf("\nDownloaded the report: %d tests pass.\n", bytes.Count(text, []byte("ok ")))

	// The file that was just downloaded is on the host, and so out of the sandbox's reach.
	if _, err := sb.Files().Stat(ctx, report); !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(errors.New("the sandbox sees a file of the host"), err)
	}
	output, _ := sb.Command(ctx, "cat", report).CombinedOutput()
	fmt.Printf("\nThe host's files are out of reach:\n%s", output)
	return nil
}

func runTests(ctx context.Context, sb *client.Sandbox) error {
	cmd := sb.Command(ctx, "sh", "test.sh")
	cmd.Dir, cmd.Stdout, cmd.Stderr = "project", os.Stdout, os.Stderr
	return cmd.Run()
}

func mend(ctx context.Context, sb *client.Sandbox) error {
	source, err := sb.Files().Read(ctx, "project/slug.sh")
	if err != nil {
		return err
	}
	source = bytes.Replace(source, []byte("| tr"), []byte("| tr A-Z a-z | tr"), 1)
	return sb.Files().Write(ctx, "project/slug.sh", bytes.NewReader(source))
}
