// Web starts a server in a sandbox and fetches a page from it. It needs python3.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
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

	if err := sb.Files().Write(ctx, "index.html", strings.NewReader("<h1>Hello from inside</h1>\n")); err != nil {
		return err
	}
	if err := sb.Command(ctx, "python3", "-m", "http.server", "8000").Detach(); err != nil {
		return err
	}
	if err := sb.WaitForPort(ctx, 8000); err != nil {
		return err
	}
	url, err := sb.URL(ctx, 8000)
	if err != nil {
		return err
	}
	fmt.Println("A browser could open", url)

	response, err := sb.HTTPClient().Get("http://localhost:8000/")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}
