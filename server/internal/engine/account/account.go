// Package account names the users that commands run as and that files belong to.
package account

import (
	"cmp"
	"os"
	"os/user"
	"strconv"
	"strings"
	"sync"

	"github.com/agent-sandbox-go/abx/contract"
)

// Account is a user of this machine.
type Account struct {
	Name     string
	UID, GID int
	Groups   []uint32
	Home     string
}

// Foreign reports whether a is someone other than the server's own user. Nil is not.
func (a *Account) Foreign() bool { return a != nil && a.UID != ownUID() }

var ownUID = sync.OnceValue(os.Geteuid)

// Own returns the user that the server runs as, who need not be in /etc/passwd.
var Own = sync.OnceValue(func() *Account {
	uid := strconv.Itoa(ownUID())
	if u, err := user.LookupId(uid); err == nil {
		return fromUser(u)
	}
	return &Account{Name: uid, UID: ownUID(), GID: os.Getegid(), Home: cmp.Or(os.Getenv("HOME"), "/")}
})

// Lookup finds a user by name or number. The empty name is the server's own user.
// Nothing else is cached, because a sandbox may gain users while it runs.
func Lookup(name string) (*Account, error) {
	if name == "" || name == Own().Name {
		return Own(), nil
	}
	if a := declared[name]; a != nil {
		return a, nil
	}
	u, err := user.Lookup(name)
	if _, notNumber := strconv.ParseUint(name, 10, 32); err != nil && notNumber == nil {
		u, err = user.LookupId(name)
	}
	if err != nil && name == "root" { // an image need not have an /etc/passwd
		return &Account{Name: name, Home: "/root"}, nil
	}
	if err != nil {
		return nil, unknown(name)
	}
	return fromUser(u), nil
}

// Declare makes the user of a container's image known to [Lookup], in the forms that
// images use: a name or a number, which /etc/passwd need not have, and after a colon a group.
// It must be called before any request is served.
func Declare(name string) error {
	who, group, hasGroup := strings.Cut(name, ":")
	found, err := Lookup(who)
	if uid, notNumber := strconv.ParseUint(who, 10, 31); err != nil && notNumber == nil {
		found, err = &Account{Name: who, UID: int(uid), Home: "/"}, nil
	} else if !hasGroup {
		return err
	}
	if err != nil {
		return err
	}
	a := *found
	if hasGroup {
		if named, err := user.LookupGroup(group); err == nil {
			group = named.Gid
		}
		gid, err := strconv.ParseUint(group, 10, 31)
		if err != nil {
			return unknown(name)
		}
		a.GID, a.Groups = int(gid), nil
	}
	declared[name] = &a
	return nil
}

var declared = map[string]*Account{}

func unknown(name string) error {
	return contract.ErrUnauthorized.Errorf("invalid username: the sandbox has no user %q", name).
		Suggest("Name a user from the sandbox's /etc/passwd, or none for the default.")
}

func fromUser(u *user.User) *Account {
	a := &Account{Name: u.Username, Home: cmp.Or(u.HomeDir, "/")}
	a.UID, _ = strconv.Atoi(u.Uid)
	a.GID, _ = strconv.Atoi(u.Gid)
	groups, _ := u.GroupIds() // Without /etc/group the primary group is all there is.
	for _, group := range groups {
		if gid, err := strconv.ParseUint(group, 10, 32); err == nil {
			a.Groups = append(a.Groups, uint32(gid))
		}
	}
	return a
}

// Names turns ids into names, looking each up once. The zero value is ready, and
// serves one call: it is not safe for concurrent use and never forgets.
type Names struct {
	users, groups map[int]string
}

// User returns the name of uid, or its number if it has none.
func (n *Names) User(uid int) string {
	if uid == ownUID() {
		return Own().Name
	}
	return remembered(&n.users, uid, func(id string) string {
		if u, err := user.LookupId(id); err == nil {
			return u.Username
		}
		return id
	})
}

// Group returns the name of gid, or its number if it has none.
func (n *Names) Group(gid int) string {
	return remembered(&n.groups, gid, func(id string) string {
		if g, err := user.LookupGroupId(id); err == nil {
			return g.Name
		}
		return id
	})
}

func remembered(names *map[int]string, id int, lookup func(string) string) string {
	name, ok := (*names)[id]
	if !ok {
		if *names == nil {
			*names = map[int]string{}
		}
		name = lookup(strconv.Itoa(id))
		(*names)[id] = name
	}
	return name
}
