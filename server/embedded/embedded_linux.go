package embedded

import (
	"log"
	"os"
	"path/filepath"
	"strconv"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

func serveIfAsked() {
	if name := filepath.Base(os.Args[0]); name != layout.ServerName && name != layout.ServerAlias {
		// The id keeps a child, which inherits the variable, from taking it for its own.
		_ = os.Setenv(control.EmbeddedEnv, strconv.Itoa(os.Getpid()))
		return
	}
	srv, err := server.New(server.Options{})
	if err != nil {
		log.Fatal(err)
	}
	srv.Main()
}
