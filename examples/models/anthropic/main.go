// This program has Claude mend the failing test in ./project, in a sandbox. It needs ANTHROPIC_API_KEY.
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
	"github.com/anthropics/anthropic-sdk-go/v2"
)

func main() {
	embedded.Main()
	ctx, model := context.Background(), anthropic.NewClient()
	sb := must(client.Create(ctx, client.Spec{Network: client.Network{Off: true}, Lifetime: 30 * time.Minute}))
	defer sb.Kill(ctx)
	must(0, sb.Files().Upload(ctx, "project", "."))
	set := must(tools.New(ctx, sb, tools.Options{}))

	request := anthropic.MessageNewParams{Model: anthropic.ModelClaudeSonnet5_5, MaxTokens: 8192}
	for _, tool := range set.Tools() {
		schema := anthropic.ToolInputSchemaParam{ExtraFields: tool.Schema}
		request.Tools = append(request.Tools, anthropic.ToolUnionParam{OfTool: &anthropic.ToolParam{Name: tool.Name, Description: anthropic.String(tool.Description), InputSchema: schema}})
	}
	next := []anthropic.ContentBlockParamUnion{anthropic.NewTextBlock("`python3 -m unittest` fails. Mend the code.")}
	for turn := 0; turn < 30 && len(next) > 0; turn++ {
		request.Messages = append(request.Messages, anthropic.NewUserMessage(next...))
		reply := must(model.Messages.New(ctx, request))
		request.Messages, next = append(request.Messages, reply.ToParam()), nil
		for _, call := range reply.Content {
			if call.Type == "tool_use" {
				result := set.Call(ctx, call.Name, call.Input)
				fmt.Printf("> %s %s\n%s\n", call.Name, call.Input, result.Text)
				block := anthropic.NewToolResultBlock(call.ID, result.Text, result.IsError)
				for _, image := range result.Images {
					picture := anthropic.NewImageBlockBase64(image.MediaType, base64.StdEncoding.EncodeToString(image.Data))
					block.OfToolResult.Content = append(block.OfToolResult.Content, anthropic.ToolResultBlockParamContentUnion{OfImage: picture.OfImage})
				}
				next = append(next, block)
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
