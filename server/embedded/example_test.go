package embedded_test

import (
	"fmt"

	"github.com/agent-sandbox-go/abx/server/embedded"
)

func ExampleMain() {
	embedded.Main()
	fmt.Println("the program goes on, and can create local sandboxes")
	// Output: the program goes on, and can create local sandboxes
}
