// This is a program moved from E2B, with the JavaScript that each step replaces.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/agent-sandbox-go/abx/client/compat"
	"github.com/agent-sandbox-go/abx/server/embedded"
)

func main() {
	embedded.Main()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	// const sandbox = await Sandbox.create({ envs: { WHO: 'E2B' } })
	sandbox, err := compat.Create(ctx, compat.SandboxOpts{Envs: map[string]string{"WHO": "E2B"}})
	if err != nil {
		return err
	}
	defer sandbox.Native.Kill(ctx)

	// await sandbox.files.write('greeting', 'hello')
	if err := sandbox.Files.Write(ctx, "greeting", "hello"); err != nil {
		return err
	}
	// await sandbox.commands.run('echo $(cat greeting) $WHO', { onStdout: console.log })
	if _, err := sandbox.Commands.Run(ctx, "echo $(cat greeting) $WHO", compat.CommandOpts{OnStdout: func(text string) { fmt.Print(text) }}); err != nil {
		return err
	}
	// try { await sandbox.commands.run('exit 3') } catch (e) { console.log(e.exitCode) }
	_, err = sandbox.Commands.Run(ctx, "exit 3", compat.CommandOpts{})
	if exit, ok := errors.AsType[*compat.CommandExitError](err); ok {
		fmt.Println("exit code", exit.ExitCode)
		return nil
	}
	return err
}
