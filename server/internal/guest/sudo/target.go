package sudo

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
)

// findTarget returns the account that the command is to run as. oneID is nil in a sandbox
// with real accounts.
func findTarget(o options, oneID *ids) (account.Account, error) {
	name := o.user
	if name == "" && o.group != "" {
		name = "#" + strconv.Itoa(os.Geteuid()) // -g alone changes only the group
	}
	name = cmp.Or(name, "root")
	target, known := findUser(name)
	if oneID != nil && (!known || target.UID != 0 && target.UID != oneID.UID) {
		return target, needsAccounts("as " + name)
	}
	if !known {
		return target, fmt.Errorf("unknown user %s", name)
	}
	if oneID != nil && target.UID != 0 {
		target.GID = oneID.GID
	}
	if o.group == "" {
		return target, nil
	}
	gid, known := findGroup(o.group)
	if oneID != nil && (!known || gid != 0 && gid != oneID.GID) {
		return target, needsAccounts("in the group " + o.group)
	}
	if !known {
		return target, fmt.Errorf("unknown group %s", o.group)
	}
	target.GID = gid
	return target, nil
}

func needsAccounts(how string) error {
	return fmt.Errorf("this sandbox has no accounts but its own user and root, so nothing can run %s. "+
		"For real, separate accounts, create it with --accounts", how)
}

func findUser(name string) (found account.Account, known bool) {
	number, isNumber := strings.CutPrefix(name, "#")
	if listed, err := account.Lookup(number); err == nil && number != "" {
		return *listed, true
	}
	if name == "root" { // an image need not have /etc/passwd
		return account.Account{Name: name, Home: "/"}, true
	}
	uid, err := strconv.ParseUint(number, 10, 31)
	return account.Account{Name: number, UID: int(uid), GID: int(uid), Home: "/"}, isNumber && err == nil
}

func findGroup(name string) (gid int, known bool) {
	number, isNumber := strings.CutPrefix(name, "#")
	if !isNumber {
		group, err := user.LookupGroup(name)
		if err != nil {
			return 0, false
		}
		number = group.Gid
	}
	parsed, err := strconv.ParseUint(number, 10, 31)
	return int(parsed), err == nil
}

// shellOf returns a user's login shell, which package user leaves out.
func shellOf(name string) string {
	const shellField = 6
	table, _ := os.ReadFile("/etc/passwd")
	for line := range strings.Lines(string(table)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if fields[0] != name || len(fields) <= shellField {
			continue
		}
		// An image without bash may still name it.
		if _, err := os.Stat(fields[shellField]); err == nil {
			return fields[shellField]
		}
	}
	return "/bin/sh"
}
