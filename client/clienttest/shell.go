package clienttest

import (
	"bufio"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/shellstate"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

// shellState is what a fake keeps between the lines of a client.Shell.
type shellState struct {
	Dir string
	Env map[string]string
}

// asShellLine wraps a script, which may be nil, so that it plays a line of a client.Shell.
func (m *machine) asShellLine(play func(context.Context, Command) int) func(context.Context, Command) int {
	return func(ctx context.Context, c Command) (status int) {
		input := bufio.NewReader(c.Stdin)
		start, _ := input.ReadString('\n') // without it the line was killed, and its state is not wanted
		marker, saved := shellstate.Decode(start)
		state := shellState{Dir: c.Dir, Env: c.Env}
		if encoded, _ := hex.DecodeString(saved); len(encoded) > 0 {
			_ = json.Unmarshal(encoded, &state) // it was written below
		}
		c.Stdin, c.Dir, c.Env = input, state.Dir, state.Env
		if play != nil {
			status = play(ctx, c)
		} else {
			status = m.builtin(c, &state)
		}
		encoded, _ := json.Marshal(state)
		_, _ = io.WriteString(c.Stderr, shellstate.State{Dir: state.Dir, Script: hex.EncodeToString(encoded)}.Frames(marker))
		return status
	}
}

// builtin plays a line without a script: "cd DIR" or "export NAME=value...", with nothing to expand.
func (m *machine) builtin(c Command, state *shellState) int {
	words, err := policy.SplitCommand(c.Line)
	switch {
	case err != nil || len(words) < 2 || strings.ContainsAny(c.Line, "$`;&|<>~\n"):
	case words[0] == "cd" && len(words) == 2:
		dir := path.Join(state.Dir, words[1])
		if path.IsAbs(words[1]) {
			dir = path.Clean(words[1])
		}
		isDir := false
		m.update(func() {
			info, err := m.files.Stat(key(dir))
			isDir = err == nil && info.IsDir()
		})
		if !isDir {
			fmt.Fprintf(c.Stderr, "cd: %s: No such file or directory\n", words[1])
			return 1
		}
		state.Dir = dir
		return 0
	case words[0] == "export" && !slices.ContainsFunc(words[1:], func(word string) bool { return !strings.Contains(word, "=") }):
		for _, word := range words[1:] {
			name, value, _ := strings.Cut(word, "=")
			state.Env[name] = value
		}
		return 0
	}
	return unscripted(c)
}

// unscripted fails as a real shell does for a program that it cannot find.
func unscripted(c Command) int {
	_, _ = io.WriteString(c.Stderr, "the fake has no script for: "+c.Line+"\n")
	return 127
}
