package microvm

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// keptConsoleBytes holds a kernel panic with its stack.
const keptConsoleBytes = 16 << 10

// readTail reads to the end, and returns the last of it.
func readTail(from io.Reader) string {
	buffer, kept := make([]byte, 2*keptConsoleBytes), 0
	for {
		n, err := from.Read(buffer[kept:])
		if kept += n; err != nil {
			return string(buffer[:kept])
		}
		if kept == len(buffer) {
			kept = copy(buffer, buffer[keptConsoleBytes:])
		}
	}
}

// lastWords finds on a console why its machine has stopped, or returns "".
func lastWords(console string) string {
	for _, line := range slices.Backward(strings.Split(console, "\n")) {
		if _, cause, found := strings.Cut(line, "Kernel panic - not syncing: "); found {
			return "its kernel panicked: " + printable(strings.TrimSuffix(strings.TrimSpace(cause), " ]---"))
		}
		if _, cause, found := strings.Cut(line, vmlink.LastWords); found {
			return printable(cause)
		}
	}
	return ""
}

// printable makes what a guest or QEMU has said fit for an error message.
func printable(text string) string {
	text = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
	return fmt.Sprintf("%.1500s", strings.TrimSpace(text))
}
