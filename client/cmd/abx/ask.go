package main

import (
	"bufio"
	"context"
	"fmt"
	"strings"

	"golang.org/x/term"

	"github.com/agent-sandbox-go/abx/contract"
)

// ask reads one line from the terminal that stdin is. An interrupt ends the wait, and turns echo back on.
func (a *app) ask(ctx context.Context, prompt string, secret bool) (string, error) {
	fd, _ := terminalOf(a.stdin)
	state, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(fd, state) }() // it fails only if the terminal is gone
	fmt.Fprint(a.stderr, printable(prompt))
	var line []byte
	read := make(chan error, 1)
	go func() {
		var err error
		if secret {
			line, err = term.ReadPassword(fd)
			fmt.Fprintln(a.stderr)
		} else {
			line, err = bufio.NewReader(a.stdin).ReadBytes('\n')
		}
		read <- err
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-read:
		if err != nil {
			return "", contract.ErrCanceled.Errorf("the question was not answered: %w", err)
		}
		return strings.TrimSpace(string(line)), nil
	}
}
