// Command abx-server is the static program that runs inside every sandbox.
package main

import (
	"log"

	"github.com/agent-sandbox-go/abx/server"
)

func main() {
	srv, err := server.New(server.Options{})
	if err != nil {
		log.Fatal(err)
	}
	srv.Main()
}
