package identity

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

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
func (i Identity) writeAccounts() error {
	shell := "/bin/bash"
	if _, err := os.Stat(shell); err != nil {
		shell = "/bin/sh"
	}
	a, real := i.Account, i.HasAccounts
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
	isOwnGroup := !isKnown && a.GID == UserID
	if isOwnGroup || !slices.ContainsFunc(groups, numbered(a.GID)) {
		groups = groups.put(fmt.Sprintf("%s:x:%d:", a.Name, a.GID), a.GID, real)
	}
	if err := ReplaceFile("/etc/passwd", users.String()); err != nil {
		return err
	}
	if err := ReplaceFile("/etc/group", groups.String()); err != nil {
		return err
	}
	if !real {
		return nil
	}
	// PAM refuses an account that has no line here. "*" is no password, and does not lock it.
	if err := addLine("/etc/shadow", a.Name+":*:19000::::::", 0o640); err != nil {
		return err
	}
	if !i.Nested {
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

// AsListed returns the account of that name in /etc/passwd, or if there is none the one given.
func AsListed(account Account) Account {
	users := readTable("/etc/passwd", "")
	at := slices.IndexFunc(users, named(account.Name))
	if at < 0 {
		return account
	}
	uid, uidErr := strconv.Atoi(field(users[at], 2))
	gid, gidErr := strconv.Atoi(field(users[at], 3))
	if uidErr != nil || gidErr != nil || !strings.HasPrefix(field(users[at], 5), "/") {
		return account
	}
	return Account{Name: account.Name, UID: uid, GID: gid, Home: field(users[at], 5)}
}
