package vminit

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/handshake"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/orders"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

const (
	// serverSocket is where connections from the supervisor reach the server.
	serverSocket = "@abx-channel"
	enterStage   = "__abx-enter"
	// openFiles is the hard limit that systemd gives. The kernel's own is too low for a server.
	openFiles = 1 << 19
)

func init() {
	// This runs as the first process of the server's pid namespace.
	stage.Enter(enterStage, func([]string) error {
		if err := mountAll(mount{"proc", "/proc", "proc", inert, ""}); err != nil {
			return err
		}
		return syscall.Exec(layout.ServerPath, []string{layout.ServerName, "serve"}, os.Environ())
	})
}

// server is the sandbox's server, as its parent sees it.
type server struct{ renewal *os.File }

// startServer returns once the server, and a template's start command, are ready.
func (g *guest) startServer(setup *vmlink.Setup) error {
	launch := &controlv1.Launch{}
	if err := proto.Unmarshal(setup.Launch, launch); err != nil {
		return err
	}
	launch.ListenerFd, launch.RenewalFd = layout.ListenerFD, layout.RenewalFD
	if err := syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: openFiles, Max: openFiles}); err != nil {
		return os.NewSyscallError("setrlimit", err)
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: serverSocket})
	if err != nil {
		return err
	}
	defer listener.Close()
	listenerFile, listenerErr := listener.File()
	starter, theirStarter, starterErr := handshake.Pair()
	renewal, theirRenewal, renewalErr := handshake.Pair()
	if err := errors.Join(listenerErr, starterErr, renewalErr); err != nil {
		return err
	}
	defer starter.Close()
	g.server = &server{renewal: renewal}

	cmd := &exec.Cmd{
		Path: layout.ServerPath, Args: stage.Args(enterStage), Stdout: os.Stdout, Stderr: os.Stderr,
		ExtraFiles:  []*os.File{listenerFile, theirStarter, theirRenewal},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS},
		Env: []string{
			control.LaunchEnv + "=" + control.FromSocket + strconv.Itoa(layout.StarterFD), layout.ConfinementEnv + "=" + layout.Confinement{}.String(),
			"PATH=" + launch.GetEnv()["PATH"], "LANG=C.UTF-8", "HOME=/root", "USER=root",
		},
	}
	err = cmd.Start()
	for _, file := range cmd.ExtraFiles {
		file.Close()
	}
	if err != nil {
		return err
	}
	outcome, err := orders.Give(starter, launch)
	if !outcome.GetReady() {
		return cmp.Or(err, control.OutcomeError(outcome), errors.New("its server ended before it was ready"))
	}
	go func() {
		_ = cmd.Wait()
		halt(fmt.Errorf("its server ended (%v)", cmd.ProcessState))
	}()
	return nil
}

// renew gives the server its new token and variables.
func (s *server) renew(launch []byte) error {
	_, _ = s.renewal.Write(append(binary.AppendUvarint(nil, uint64(len(launch))), launch...)) // if this fails, so does the read
	if _, err := s.renewal.Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("its server did not take the new token: %w", err)
	}
	return nil
}
