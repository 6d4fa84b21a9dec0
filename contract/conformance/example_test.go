package conformance_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/agent-sandbox-go/abx/contract/conformance"
)

func ExampleCheck() {
	report, err := conformance.Check(context.Background(), conformance.Target{
		URL: "http://localhost:9000", Token: os.Getenv("ABX_SERVER_TOKEN"), Require: []string{"file_ops", "process"},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Summary())
}
