package builder

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/server/internal/host/idmap"
)

// ttyGroup owns terminals on every distribution.
const ttyGroup = 5

// table is the lines of a file such as /etc/passwd.
type table []string

func readTable(path, fallback string) table {
	content := readSmall(path)
	if content == "" {
		content = fallback
	}
	return strings.Split(strings.TrimSuffix(content, "\n"), "\n")
}

func (t table) String() string { return strings.Join(t, "\n") + "\n" }

// field returns a line's name for 0, and its id for 2.
func field(line string, index int) string {
	if fields := strings.Split(line, ":"); index < len(fields) {
		return fields[index]
	}
	return ""
}

func named(name string) func(line string) bool {
	return func(line string) bool { return field(line, 0) == name }
}

func numbered(id int) func(line string) bool {
	return func(line string) bool { return field(line, 2) == strconv.Itoa(id) }
}

// put makes entry the only line with its name, and the first with its id. Other names for that
// id stay only if keepAliases is set.
func (t table) put(entry string, id int, keepAliases bool) table {
	t = slices.DeleteFunc(t, named(field(entry, 0)))
	if !keepAliases {
		t = slices.DeleteFunc(t, numbered(id))
	}
	if at := slices.IndexFunc(t, numbered(id)); at >= 0 {
		return slices.Insert(t, at, entry)
	}
	return append(t, entry)
}

// writeAccounts makes the sandbox's account known to the system.
func (r *rootFS) writeAccounts() error {
	shell := "/bin/bash"
	if _, err := os.Stat(shell); err != nil {
		shell = "/bin/sh"
	}
	a, real := r.Account, r.IDs.HasAccounts()
	baseUsers := "root:x:0:0::/root:" + shell + "\nnobody:x:65534:65534::/nonexistent:/bin/false\n"
	baseGroups := "root:x:0:\nnogroup:x:65534:\n"
	if real {
		baseUsers += "www-data:x:33:33::/var/www:/bin/false\n"
		baseGroups += "tty:x:5:\nwww-data:x:33:\n"
	}
	users, groups := readTable("/etc/passwd", baseUsers), readTable("/etc/group", baseGroups)

	// An entry that is right already is left as the image, or the source of a snapshot, has it.
	isKnown := slices.ContainsFunc(users, func(line string) bool {
		return named(a.Name)(line) && numbered(a.UID)(line) && field(line, 3) == strconv.Itoa(a.GID) && field(line, 5) == a.Home
	})
	if !isKnown {
		users = users.put(fmt.Sprintf("%s:x:%d:%d::%s:%s", a.Name, a.UID, a.GID, a.Home, shell), a.UID, real)
	}
	isOwnGroup := !isKnown && a.GID == idmap.UserID
	if isOwnGroup || !slices.ContainsFunc(groups, numbered(a.GID)) {
		groups = groups.put(fmt.Sprintf("%s:x:%d:", a.Name, a.GID), a.GID, real)
	}
	if err := replaceFile("/etc/passwd", users.String()); err != nil {
		return err
	}
	if err := replaceFile("/etc/group", groups.String()); err != nil {
		return err
	}
	if !real {
		return nil
	}
	// PAM refuses an account that has no line here. "*" is no password, and does not lock it.
	if err := addLine("/etc/shadow", a.Name+":*:19000::::::", 0o640); err != nil {
		return err
	}
	if !r.Nested {
		return nil
	}
	// Rootless Podman maps its containers to these, which are among the sandbox's own.
	for _, path := range []string{"/etc/subuid", "/etc/subgid"} {
		if err := addLine(path, a.Name+":10000:55000", 0o644); err != nil {
			return err
		}
	}
	return nil
}

// addLine adds an entry to a table unless that has its name. The file keeps its owner and mode.
func addLine(path, entry string, mode os.FileMode) error {
	content := readSmall(path)
	if slices.ContainsFunc(strings.Split(content, "\n"), named(field(entry, 0))) {
		return nil
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	if content != "" && !strings.HasSuffix(content, "\n") {
		content += "\n"
	}
	return os.WriteFile(path, []byte(content+entry+"\n"), mode)
}

// makeOwnDir makes a directory for the sandbox's account, unless it is there.
func (r *rootFS) makeOwnDir(dir string) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if !r.IDs.HasAccounts() {
		return nil
	}
	return os.Chown(dir, r.Account.UID, r.Account.GID)
}
