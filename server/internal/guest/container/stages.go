package container

import (
	"errors"
	"io"
	"net"
	"os"
	"path"
	"strconv"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

func init() {
	stage.Enter(control.InstallArg, install)
	stage.Enter(control.RelayArg, relay)
	stage.Enter(control.NoteUserArg, noteUser)
	stage.Enter(control.TrackArg, track)
	stage.Enter(control.SaveArg, save)
	stage.Enter(control.RestoreArg, restore)
}

const userNote = control.InjectedDir + "/user"

// noteUser runs as the image's user, and leaves its ids for a server that will run as root.
func noteUser([]string) error {
	user := strconv.Itoa(os.Getuid())
	// Named with a group, a user has no others, so the group is left out where it is the usual one.
	if account.Own().GID != os.Getgid() || account.Own().Name == user {
		user += ":" + strconv.Itoa(os.Getgid())
	}
	return os.WriteFile(userNote, []byte(user), 0o644)
}

// notedUser returns what [noteUser] has left, or "".
func notedUser() string {
	user, _ := os.ReadFile(userNote)
	_ = os.Remove(userNote)
	return string(user)
}

// install runs in an image that holds nothing but the server, so it cannot call cp.
func install(args []string) error {
	if len(args) != 1 {
		return errors.New("give the path of one launch description")
	}
	if err := copyFile(control.InjectedServer, "/proc/self/exe", 0o755); err != nil {
		return err
	}
	// The server may run as anyone, so all may read the description. It deletes the file
	// before any command starts.
	if err := copyFile(control.InjectedLaunch, args[0], 0o644); err != nil {
		return err
	}
	return os.Symlink(path.Base(control.InjectedServer), control.InjectedAlias)
}

func copyFile(to, from string, mode os.FileMode) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	if _, err = io.Copy(target, source); err == nil {
		err = target.Chmod(mode)
	}
	return errors.Join(err, target.Close())
}

// relay is the way into a container that has no network.
func relay([]string) error {
	conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: control.InjectedPort})
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin) // a failure shows in the other direction too
		_ = conn.CloseWrite()
	}()
	_, err = io.Copy(os.Stdout, conn)
	return err
}
