package server_test

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/agent-sandbox-go/abx/server"
)

func ExampleCommand() {
	type helloArgs struct {
		Name string `json:"name" default:"world" description:"Who to greet"`
	}
	srv, err := server.New(server.Options{Preset: "locked"})
	if err != nil {
		log.Fatal(err)
	}
	defer srv.Close()
	server.Command(srv, "hello", "Say hello", func(_ context.Context, in helloArgs) (map[string]string, error) {
		return map[string]string{"message": "Hello, " + in.Name + "!"}, nil
	})

	// A template would call srv.Main here.
	site := httptest.NewServer(srv.Handler())
	defer site.Close()
	response, err := http.Post(site.URL+"/commands/hello", "application/json", strings.NewReader(`{"name": "Go"}`))
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	_, _ = io.Copy(os.Stdout, response.Body)
	// Output: {"result":{"message":"Hello, Go!"}}
}
