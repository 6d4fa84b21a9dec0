package serverclient_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/agent-sandbox-go/abx/client/serverclient"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

func ExampleNew() {
	c, err := serverclient.New("https://gateway.example/box/7/?signature=abc", serverclient.Options{Token: "the server's token"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	fmt.Println(c.BaseURL())
	// Output: https://gateway.example/box/7
}

func ExampleClient_ShellStream() {
	c, err := serverclient.New("http://127.0.0.1:9000", serverclient.Options{Token: os.Getenv("ABX_SERVER_TOKEN")})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	for event, err := range c.ShellStream(context.Background(), &abxv1.ShellStreamRequest{Command: "make test"}) {
		switch {
		case err != nil:
			log.Print(err)
		case event.GetStdout() != nil:
			fmt.Printf("%s\n", event.GetStdout().GetData())
		case event.GetExit() != nil:
			fmt.Println("exit code", event.GetExit().GetExitCode())
		}
	}
}
