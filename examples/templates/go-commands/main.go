// Command go-commands is a template's server with two named commands. It has
// every flag and subcommand of abx-server.
package main

import (
	"bufio"
	"context"
	_ "embed"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server"
)

//go:embed policy.yaml
var policy []byte

type helloArgs struct {
	Name string `json:"name" default:"world" description:"Who to greet"`
}

func hello(_ context.Context, in helloArgs) (map[string]string, error) {
	return map[string]string{"message": "Hello, " + in.Name + "!"}, nil
}

type countArgs struct {
	Files     []string `json:"files" description:"Files below the working directory"`
	MinLength int      `json:"min_length" default:"1" description:"Leave out shorter words"`
}

func countWords(_ context.Context, in countArgs) (map[string]int, error) {
	counts := map[string]int{}
	for _, name := range in.Files {
		// The policy's path rules do not reach into a command, so it bounds its own paths.
		file, err := os.OpenInRoot(".", name)
		if err != nil {
			return nil, contract.ErrInvalidArgument.Errorf("%w", err)
		}
		words := bufio.NewScanner(file)
		words.Split(bufio.ScanWords)
		for words.Scan() {
			if word := strings.ToLower(words.Text()); len([]rune(word)) >= in.MinLength {
				counts[word]++
			}
		}
		file.Close()
		if err := words.Err(); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return counts, nil
}

func main() {
	srv, err := server.New(server.Options{Policy: policy})
	if err != nil {
		log.Fatal(err)
	}
	server.Command(srv, "hello", "Say hello", hello)
	server.Command(srv, "count_words", "Count the words in files", countWords)
	srv.Main()
}
