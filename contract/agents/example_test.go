package agents_test

import (
	"encoding/json"
	"fmt"

	"github.com/agent-sandbox-go/abx/contract/agents"
)

func ExampleText() {
	body, _ := json.Marshal(agents.ResponseParams{Model: "codex", Input: agents.Text("Run the tests.")})
	fmt.Println(string(body))
	// Output: {"model":"codex","input":[{"role":"user","content":[{"type":"input_text","text":"Run the tests."}]}]}
}

func ExampleItem_MarshalJSON() {
	body, _ := json.Marshal(agents.Item{ID: "item_1", Type: agents.ItemCommand, Status: agents.InProgress, Command: "make"})
	fmt.Println(string(body))
	// Output: {"id":"item_1","type":"command_execution","status":"in_progress","command":"make","cwd":null,"exit_code":null,"duration_ms":null,"output":""}
}
