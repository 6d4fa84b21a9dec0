package supervised

import (
	"cmp"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

const (
	defaultAccount = "user"
	// maxAccountID is the highest id in a sandbox with real accounts.
	maxAccountID  = 65535
	maxTableBytes = 4 << 20
)

// chooseAccount settles who runs the commands, and where they start. imageUser is the image's
// USER, which counts if the spec names nobody.
func chooseAccount(d *controlv1.LocalLaunch, imageUser string) error {
	name := d.GetLaunch().GetUser()
	if name == "" && imageUser != "" {
		var err error
		if name, d.ImageAccount, err = findImageUser(d, imageUser); err != nil {
			return err
		}
	}
	name = cmp.Or(name, defaultAccount)
	if !isName(name, "-.") || len(name) > 32 {
		return contract.ErrInvalidArgument.Errorf("%q is not a user name", name).
			Suggest("Give a name, not a number. The sandbox gets an account of that name if it has none.")
	}
	// A snapshot has brought its own account, which goes if the spec names another.
	if name != "root" && d.GetAccount() != "" && d.GetAccount() != name {
		d.ImageAccount = nil
	}
	// With real accounts, one that the image has keeps its ids. With one id there is no need.
	if name != "root" && d.GetImageAccount() == nil && d.GetLaunch().GetAccounts() {
		_, d.ImageAccount, _ = findImageUser(d, name) // or else it is added
	}
	if own := d.GetImageAccount(); d.GetLaunch().GetAccounts() && max(own.GetUid(), own.GetGid()) > maxAccountID {
		return contract.ErrFeatureNotSupported.Errorf("the user %s has an id above %d, the highest in a sandbox with accounts", name, maxAccountID).
			Suggest("Name another user.")
	}

	home := "/root"
	d.Account = cmp.Or(d.GetAccount(), defaultAccount)
	if name != "root" {
		d.Account, home = name, cmp.Or(d.GetImageAccount().GetHome(), "/home/"+name)
	}
	workdir := d.Launch.GetWorkdir()
	if !path.IsAbs(workdir) {
		workdir = path.Join(home, workdir)
	}
	d.Launch.User, d.Launch.Workdir = name, workdir
	return nil
}

// findImageUser looks a user up as Docker does: by name or number, with a group after a colon.
// For root it returns no account. A number that has no name gets the default one.
func findImageUser(d *controlv1.LocalLaunch, spec string) (string, *controlv1.ImageAccount, error) {
	who, group, hasGroup := strings.Cut(spec, ":")
	unknown := contract.ErrInvalidArgument.Errorf("the image's USER %q is not in its /etc/passwd or /etc/group", spec).
		Suggest("Name a user in the spec, as --user does, or mend the image.")
	entry, uid, known := findEntry(readTable(d, "etc/passwd"), who)
	if who == "root" || known && uid == 0 {
		return "root", nil, nil
	}
	if !known {
		return "", nil, unknown
	}
	const gidField, homeField = 3, 5
	name, account := defaultAccount, &controlv1.ImageAccount{Uid: uid}
	if len(entry) > homeField {
		account.Gid, _ = parseID(entry[gidField])
		account.Home = entry[homeField]
	}
	if len(entry) > 0 && isName(entry[0], "-.") {
		name = entry[0]
	}
	// Commands start in the home, and system accounts have ones such as /dev/null.
	if home := account.GetHome(); !path.IsAbs(home) || isReserved(path.Clean(home)) {
		account.Home = "/home/" + name
	}
	if hasGroup && group != "" {
		if _, account.Gid, known = findEntry(readTable(d, "etc/group"), group); !known {
			return "", nil, unknown
		}
	}
	return name, account, nil
}

// findEntry looks a name or a number up in a passwd or group table. A number is known even
// if it has no entry.
func findEntry(table, nameOrNumber string) (entry []string, id uint32, known bool) {
	number, isNumber := parseID(nameOrNumber)
	for line := range strings.Lines(table) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) < 3 {
			continue
		}
		if id, ok := parseID(fields[2]); ok && (isNumber && id == number || !isNumber && fields[0] == nameOrNumber) {
			return fields, id, true
		}
	}
	return nil, number, isNumber
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return uint32(id), err == nil
}

// readTable returns a file of the snapshot or else of the image, or "". It follows no link out of them.
func readTable(d *controlv1.LocalLaunch, name string) string {
	for _, dir := range []string{d.GetSnapshotDir(), d.GetImageDir()} {
		if dir == "" {
			continue
		}
		if content, err := readRegular(filepath.Join(dir, control.TreeDir), name); err == nil {
			return content
		}
	}
	return ""
}

func readRegular(tree, name string) (string, error) {
	file, err := openInTree(tree, name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", cmp.Or(err, os.ErrInvalid)
	}
	content, err := io.ReadAll(io.LimitReader(file, maxTableBytes))
	return string(content), err
}
