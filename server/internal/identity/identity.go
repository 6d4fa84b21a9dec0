// Package identity writes what differs from one sandbox to the next into its /etc: its account,
// its name and its resolver. It runs with the sandbox's root as its own.
package identity

import (
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

// UserID is the uid and the gid of an account that abx adds.
const UserID = 1000

// TTYGroup owns terminals on every distribution.
const TTYGroup = 5

// Account is who runs the sandbox's commands, unless they ask for another.
type Account struct {
	Name     string
	UID, GID int
	Home     string
}

// Identity is who a sandbox is.
type Identity struct {
	Hostname string
	Account  Account
	// HasAccounts says that there are real accounts, and not one id.
	HasAccounts bool
	// Nested gives the account subordinate ids.
	Nested bool
}

// Write brings /etc up to date.
func (i Identity) Write() error {
	if err := i.writeAccounts(); err != nil {
		return err
	}
	return WriteHostname(i.Hostname)
}

// WriteHostname is the part of [Identity.Write] that names the sandbox and its resolver.
func WriteHostname(hostname string) error {
	for path, content := range map[string]string{
		"/etc/hostname":    hostname + "\n",
		"/etc/hosts":       withHostname(readSmall("/etc/hosts"), hostname),
		"/etc/resolv.conf": "nameserver " + layout.ResolverIP + "\n",
	} {
		if err := ReplaceFile(path, content); err != nil {
			return err
		}
	}
	return nil
}

// withHostname keeps the names that a snapshot's source has added to its hosts table.
func withHostname(table, hostname string) string {
	ownAddress := layout.HostnameIP + " "
	if !strings.Contains(table, "localhost") {
		table = "127.0.0.1 localhost\n::1 localhost\n" + table
	}
	return withoutLines(table, func(line string) bool { return strings.HasPrefix(line, ownAddress) }) + ownAddress + hostname + "\n"
}

func withoutLines(text string, drop func(line string) bool) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		if line = strings.TrimSuffix(line, "\n"); !drop(line) {
			kept.WriteString(line + "\n")
		}
	}
	return kept.String()
}

// readSmall reads an image's table, without trusting it to be a file or to be small.
func readSmall(path string) string {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, 4<<20))
	return string(content)
}

// ReplaceFile puts a regular file at the path, whatever the image has there.
func ReplaceFile(path, content string) error {
	if readSmall(path) == content {
		return nil
	}
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o644)
}

// MakeOwnDir makes a directory for the sandbox's account, unless it is there.
func (i Identity) MakeOwnDir(dir string) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if !i.HasAccounts {
		return nil
	}
	return os.Chown(dir, i.Account.UID, i.Account.GID)
}
