package policy_test

import (
	"fmt"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

func ExampleParse() {
	_, err := policy.Parse([]byte("endpoints:\n  shel: {enabled: false}"))
	fmt.Println(contract.AsError(err).Message)
	// Output: policy: line 2: endpoints.shel: unknown endpoint "shel"; did you mean "shell"?
}

func ExampleCompile() {
	document, _ := policy.Parse([]byte(`{"preset": "read-only"}`))
	p, _ := policy.Compile(document, policy.Options{})
	fmt.Println(p.Rule(contract.EndpointShell).DisabledBy)
	// Output: preset:read-only:groups.process
}
