package confine

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

const confineStage = "__abx-confine"

func init() {
	stage.Enter(confineStage, func([]string) error {
		// The link to the outside half closes when the server is executed.
		link, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		err = becomeSandbox(link)
		kind := sentFailure
		if errors.Is(err, ErrRefused) {
			kind = sentRefusal
		} else if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			kind = sentDiskFull
		}
		_, _ = unix.Write(link, []byte(string(kind)+err.Error()))
		return err
	})
}

// becomeSandbox returns only if it fails.
func becomeSandbox(link int) error {
	var o order
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return fmt.Errorf("read the plan: %w", err)
	}
	unix.Umask(0o022)
	// Where AppArmor restricts user namespaces, this is the first call to fail.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("%w to mount in a user namespace: %w", ErrRefused, err)
	}
	root, err := gather(&o)
	if err != nil {
		return err
	}
	if err := takeIdentity(o.Shifted); err != nil {
		return err
	}
	// Set here because a change of ids clears it. Had the outside half died earlier,
	// sending to it would fail below.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	proc, err := root.enter()
	if err != nil {
		return err
	}
	handed := []int{proc}
	if err := setUpNetwork(o.Hostname); err != nil {
		return err
	}
	if o.ProxyPort != 0 {
		proxy, err := listenLoopback(o.ProxyPort)
		if err != nil {
			return err
		}
		handed = append(handed, proxy)
	}
	if err := unix.Sendmsg(link, []byte{sentFiles}, unix.UnixRights(handed...), nil, 0); err != nil {
		return os.NewSyscallError("sendmsg", err)
	}
	if err := closeHostFiles(o.Inherited); err != nil {
		return err
	}
	writesToHost := slices.ContainsFunc(o.Mounts, func(m Mount) bool { return m.Writable })
	if err := restrict(sandboxFilter(writesToHost, o.Shifted)); err != nil {
		return err
	}
	err = syscall.Exec(serverPath, append([]string{ServerName}, o.Args...), o.Env)
	if errors.Is(err, unix.EACCES) {
		return fmt.Errorf("run %s, which must be executable by all (chmod 755): %w", o.Binary, err)
	}
	return fmt.Errorf("run %s in the sandbox: %w", o.Binary, err)
}

// takeIdentity leaves the creator's ids, which were needed to reach the host's paths.
// Raw calls change this thread alone, the one that survives exec. The capabilities stay,
// because the namespace has no root to change from.
func takeIdentity(shifted bool) error {
	if !shifted {
		return nil
	}
	for _, call := range [][4]uintptr{{unix.SYS_SETGROUPS}, {unix.SYS_SETRESGID, ID, ID, ID}, {unix.SYS_SETRESUID, ID, ID, ID}} {
		if _, _, errno := unix.RawSyscall(call[0], call[1], call[2], call[3]); errno != 0 {
			return fmt.Errorf("take the sandbox's ids: %w", errno)
		}
	}
	return nil
}

func closeHostFiles(inherited int) error {
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.Dup3(null, 0, 0)
	}
	if err == nil {
		err = unix.CloseRange(uint(3+inherited), ^uint(0), unix.CLOSE_RANGE_CLOEXEC)
	}
	return os.NewSyscallError("close the host's files", err)
}

func setUpNetwork(hostname string) error {
	if err := unix.Sethostname([]byte(hostname)); err != nil {
		return os.NewSyscallError("sethostname", err)
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback); err != nil {
		return fmt.Errorf("bring up the loopback interface: %w", err)
	}
	// The setting belongs to this network namespace. It lets a web server have port 80.
	return os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
}

func listenLoopback(port int) (int, error) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.Bind(socket, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port})
	}
	if err == nil {
		err = unix.Listen(socket, unix.SOMAXCONN)
	}
	return socket, os.NewSyscallError("listen for the proxy", err)
}
