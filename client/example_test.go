package client_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
)

func Example() {
	ctx := context.Background()
	sb, err := client.Create(ctx, client.Spec{Lifetime: 10 * time.Minute, Env: map[string]string{"WHO": "Go"}})
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Kill(ctx)

	result, _ := sb.Shell(ctx, "echo hello $WHO | tr a-z A-Z; exit 3")
	fmt.Printf("%sstatus %d\n", result.Stdout, result.ExitCode)
	// Output:
	// HELLO GO
	// status 3
}

func ExampleSandbox_Command() {
	ctx := context.Background()
	sb, err := client.Create(ctx, client.Spec{})
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Kill(ctx)

	cmd := sb.Command(ctx, "sort")
	cmd.Stdin, cmd.Stdout = strings.NewReader("b\na\n"), os.Stdout
	fmt.Println(cmd.Run())
	// Output:
	// a
	// b
	// <nil>
}

func ExampleFiles() {
	ctx := context.Background()
	sb, err := client.Create(ctx, client.Spec{})
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Kill(ctx)

	_ = sb.Files().Write(ctx, "src/main.go", strings.NewReader("package main"))
	fmt.Println(fs.Glob(sb.Files().FS(ctx, "."), "*/*.go"))
	_, err = sb.Files().Open(ctx, "missing")
	fmt.Println(errors.Is(err, fs.ErrNotExist))
	// Output:
	// [src/main.go] <nil>
	// true
}

func ExampleSandbox_NewShell() {
	ctx := context.Background()
	sb, err := client.Create(ctx, client.Spec{})
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Kill(ctx)

	shell := sb.NewShell()
	_, _ = shell.Run(ctx, "cd /tmp; NAME=world; exit 1")
	result, err := shell.Run(ctx, "echo hello $NAME from $PWD")
	fmt.Print(string(result.Stdout), err)
	// Output:
	// hello world from /tmp
	// <nil>
}
