// Remote runs one of its own functions inside a sandbox.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/agent-sandbox-go/abx/client/remote"
	"github.com/agent-sandbox-go/abx/server/embedded"
)

type report struct {
	Words int
	Dir   string
}

var count = remote.Register("count", func(_ context.Context, text string) (report, error) {
	dir, err := os.Getwd()
	return report{len(strings.Fields(text)), dir}, err
})

func main() {
	embedded.Main()
	remote.Main()
	// A nil sandbox means one that lasts for this call.
	result, err := count.Call(context.Background(), nil, "text from a stranger")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d words, counted in %s\n", result.Words, result.Dir)
}
