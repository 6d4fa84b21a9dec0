package builder

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

// sudoLinks are the names under which the server plays sudo and its like.
func (r *rootFS) sudoLinks() (links []piece) {
	names := []string{"sudo"}
	if !r.HasAccounts {
		names = append(names, "su", "runuser")
	}
	for _, name := range names {
		links = append(links, piece{target: layout.BinDir + "/" + name, link: layout.ServerPath})
	}
	return links
}

// coverHostSudo puts the server, which plays sudo, in the place of the host's. A set-id program
// of the host's can work in no sandbox. Root can use su and runuser, if there are real accounts.
func (r *rootFS) coverHostSudo() error {
	if !r.HostSystem {
		return nil
	}
	programs := []string{"/usr/bin/sudo", "/usr/local/bin/sudo"}
	if !r.HasAccounts {
		programs = append(programs, "/usr/bin/su", "/usr/sbin/runuser")
	}
	for _, program := range programs {
		// A link may lead to a program with many names, such as BusyBox, which must stay.
		var stat unix.Stat_t
		if unix.Lstat(program, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if err := unix.Mount(layout.ServerPath, program, "", unix.MS_BIND, ""); err != nil && !errors.Is(err, unix.EACCES) {
			return pathError("cover", program, err)
		}
	}
	return nil
}
