// This program has an OpenAI model mend the failing test in ./project, in a sandbox. It needs OPENAI_API_KEY.
package main

import (
	"context"
	"encoding/base64"
	"fmt"
	"log"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/tools"
	"github.com/agent-sandbox-go/abx/server/embedded"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
)

func main() {
	embedded.Main()
	ctx, model := context.Background(), openai.NewClient()
	sb := must(client.Create(ctx, client.Spec{Network: client.Network{Off: true}, Lifetime: 30 * time.Minute}))
	defer sb.Kill(ctx)
	must(0, sb.Files().Upload(ctx, "project", "."))
	set := must(tools.New(ctx, sb, tools.Options{}))

	request := responses.ResponseNewParams{Model: openai.ChatModelGPT5_5}
	for _, tool := range set.Tools() {
		function := responses.FunctionToolParam{Name: tool.Name, Description: openai.String(tool.Description), Parameters: tool.Schema, Strict: openai.Bool(false)}
		request.Tools = append(request.Tools, responses.ToolUnionParam{OfFunction: &function})
	}
	next := responses.ResponseInputParam{responses.ResponseInputItemParamOfMessage("`python3 -m unittest` fails. Mend the code.", "user")}
	for turn := 0; turn < 30 && len(next) > 0; turn++ {
		request.Input.OfInputItemList = next
		reply := must(model.Responses.New(ctx, request))
		request.PreviousResponseID, next = openai.String(reply.ID), nil
		for _, item := range reply.Output {
			if call := item.AsFunctionCall(); item.Type == "function_call" {
				result := set.Call(ctx, call.Name, []byte(call.Arguments))
				fmt.Printf("> %s %s\n%s\n", call.Name, call.Arguments, result.Text)
				parts := responses.ResponseFunctionCallOutputItemListParam{responses.ResponseFunctionCallOutputItemParamOfInputText(result.Text)}
				for _, image := range result.Images {
					url := openai.String("data:" + image.MediaType + ";base64," + base64.StdEncoding.EncodeToString(image.Data))
					parts = append(parts, responses.ResponseFunctionCallOutputItemUnionParam{OfInputImage: &responses.ResponseInputImageContentParam{ImageURL: url}})
				}
				output := responses.ResponseInputItemParamOfFunctionCallOutput(parts)
				output.OfFunctionCallOutput.CallID = openai.String(call.CallID)
				next = append(next, output)
			}
		}
	}
	fmt.Println("tests pass:", must(sb.Shell(ctx, "python3 -m unittest")).ExitCode == 0)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err) // unlike log.Fatal, this lets the deferred Kill run
	}
	return value
}
