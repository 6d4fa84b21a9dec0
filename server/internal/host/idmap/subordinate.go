package idmap

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// rootsRange is for sandboxes that root creates, if it has been given no range. It lies above
// what shadow-utils, systemd and Podman hand out, and below the ids that look negative.
const rootsRange = 0x7ab00000

// WithAccounts returns the map of a sandbox with real accounts, whose user is uid and gid on
// the host. name is the account of this process.
func WithAccounts(name string, uid, gid int) (Map, error) {
	m := Map{Users: Range{Inside: UserID, Host: uid}, Groups: Range{Inside: UserID, Host: gid}}
	var nextFree int
	for path, ids := range map[string]*Range{"/etc/subuid": &m.Users, "/etc/subgid": &m.Groups} {
		table, _ := os.ReadFile(path) // a missing file grants nothing
		first, end := findRange(string(table), name, os.Geteuid())
		if first == 0 && os.Geteuid() == 0 {
			first = rootsRange
		}
		ids.Subordinate, nextFree = first, max(nextFree, end)
	}
	if m.Users.Subordinate == 0 || m.Groups.Subordinate == 0 {
		return Map{}, &Unavailable{
			Cause: fmt.Sprintf("/etc/subuid and /etc/subgid do not give %s %d subordinate ids", name, Count),
			Cure:  fmt.Sprintf("Grant them with `sudo usermod --add-subuids %d-%d --add-subgids %[1]d-%[2]d %s`.", nextFree, nextFree+Count-1, name),
		}
	}
	return m, nil
}

// findRange returns the first id of a user's first range that is large enough, or 0. It also
// returns the lowest id above all ranges, where a new one could begin.
func findRange(table, name string, uid int) (first, nextFree int) {
	const lowestSubordinate = 100_000 // as in login.defs
	nextFree = lowestSubordinate
	for line := range strings.Lines(table) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 3 {
			continue
		}
		start, startErr := strconv.ParseUint(fields[1], 10, 31)
		count, countErr := strconv.ParseUint(fields[2], 10, 31)
		if startErr != nil || countErr != nil {
			continue
		}
		nextFree = max(nextFree, int(start+count))
		// A range that begins among the host's own accounts would make the sandbox's theirs.
		isUsers := fields[0] == name || fields[0] == strconv.Itoa(uid)
		if first == 0 && isUsers && count >= Count && start >= Count {
			first = int(start)
		}
	}
	return first, nextFree
}

// noteFile lies in a directory that holds files of subordinate ids. They can be read and
// removed only under the map that made them, and the host's tables may change meanwhile.
const noteFile = "ids.json"

const noteVersion = 1

type note struct {
	Version int
	Map     Map
}

// WriteNote records in dir that files of this map are about to be made there.
func (m Map) WriteNote(dir string) error {
	if !m.HasAccounts() {
		return nil
	}
	content, err := json.Marshal(note{noteVersion, m})
	if err != nil {
		return err
	}
	draft := filepath.Join(dir, noteFile+".new")
	if err := os.WriteFile(draft, content, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, filepath.Join(dir, noteFile))
}

// ReadNote returns what [Map.WriteNote] has recorded, or a map without accounts.
func ReadNote(dir string) (Map, error) {
	path := filepath.Join(dir, noteFile)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Map{}, nil
	}
	if err != nil {
		return Map{}, err
	}
	var n note
	if err := json.Unmarshal(content, &n); err != nil || n.Version != noteVersion {
		return Map{}, fmt.Errorf("%s is damaged, or was written by a later release of abx", path)
	}
	return n.Map, nil
}
