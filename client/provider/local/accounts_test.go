//go:build linux

package local_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/image"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
)

func TestAccountsAreSeparateAndSurviveSnapshots(t *testing.T) {
	h := newHost(t)
	sb := h.create(client.Spec{Accounts: true})
	sb.need("useradd", "su")
	sb.expect("echo $(id -un) $HOME $PWD", "user /home/user /home/user")
	sb.run(`useradd --create-home ann; su ann -c 'umask 077; echo hers >~/diary; ln -s diary ~/link'
		install -m 4755 -o ann /usr/bin/id /id-as-ann; install -d -m 2775 -g www-data /srv`, asRoot)
	const owners = "stat -c '%U:%G %a' / /etc/passwd /home/user /home/ann/diary /home/ann/link /id-as-ann /srv | xargs"
	const want = "root:root 755 root:root 644 user:user 755 ann:ann 600 ann:ann 777 ann:root 4755 root:www-data 2775"
	snapshot := sb.snapshot()
	restored := h.create(client.Spec{Snapshot: snapshot})
	for _, copied := range []box{sb, restored, restored.fork(1)[0]} {
		copied.expect(owners, want, asRoot)
		copied.expect("/id-as-ann -un", "ann")
		copied.expect("cat ~/diary", "hers", client.WithUser("ann"))
		copied.refuses("cat /home/ann/diary", "Permission denied")
		copied.refuses("cat /etc/shadow", "Permission denied")
		copied.refuses("touch /planted", "Permission denied")
	}
	if info, err := sb.Info(t.Context()); err != nil || info.Usage.DiskBytes == 0 {
		t.Errorf("%+v: %v", info, err)
	}

	// A kill ends every account's processes, and removes their files.
	sb.run("su ann -c 'setsid sleep 600 >/dev/null 2>&1 &'", asRoot)
	pids := h.processes()
	check(t, sb.Pause(t.Context()))
	for info, err := range h.List(t.Context(), client.Filter{}) {
		check(t, err)
		check(t, h.Kill(t.Context(), info.ID))
	}
	check(t, h.DeleteSnapshot(t.Context(), snapshot))
	h.expectNothingLeft(pids)
	if left := h.state("snapshots"); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestAccountsCrashIsClearedAway(t *testing.T) {
	h := newHost(t)
	h.create(client.Spec{Accounts: true}).run(mess+"; chown -R www-data /root", asRoot)
	pids := h.processes()
	check(t, syscall.Kill(pids[0], syscall.SIGKILL))
	testbed.Eventually(t, "the end of a sandbox without its supervisor", func() bool { return !anyAlive(pids) })
	h.list()
	h.expectNothingLeft(pids)
}

func TestAccountsNeedASnapshotThatHasThem(t *testing.T) {
	h := newHost(t)
	_, err := h.Create(t.Context(), client.Spec{Snapshot: h.create(client.Spec{}).snapshot(), Accounts: true})
	testbed.ExpectError(t, err, contract.ErrInvalidArgument, "--accounts")
}

func TestWithoutAccountsAnotherOneNamesTheFlag(t *testing.T) {
	sb := newHost(t).create(smallImage(t, map[string]string{"/etc/passwd": "root:x:0:0::/root:/bin/sh\nwww-data:x:33:33::/:/bin/sh\n"}))
	sb.need("perl")
	_, err := sb.Shell(t.Context(), "true", client.WithUser("www-data"))
	testbed.ExpectError(t, err, contract.ErrFeatureNotSupported, "--accounts")
	sb.refuses(`perl -MPOSIX -e 'setgid(33) or die $!'`, "--accounts", asRoot)
	sb.refuses(`sudo perl -MPOSIX -e 'setuid(33) or die $!'`, "--accounts")
	sb.expect(`perl -MPOSIX -e 'setuid(0) or die $!'`, "", asRoot)
}

func init() {
	roles["create with accounts"] = func(ctx context.Context) error {
		_, err := client.Create(ctx, client.Spec{Accounts: true})
		return err
	}
}

func TestAccountsWithoutSubordinateIDs(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can play a user who has none")
	}
	const stranger = 65533
	dir, err := os.MkdirTemp("", "abx-stranger")
	check(t, err)
	defer os.RemoveAll(dir)
	check(t, os.Chown(dir, stranger, stranger))
	cmd := (&host{t: t, home: dir}).play("create with accounts")
	cmd.Path = "/proc/self/exe" // the test binary's directory is closed to others
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: stranger, Gid: stranger}}
	output, _ := cmd.CombinedOutput()
	for _, want := range []string{"E8004", "sudo usermod --add-subuids ", " 65533`"} {
		if !strings.Contains(string(output), want) {
			t.Errorf("%q is missing from: %s", want, output)
		}
	}
}

// startServers runs their packages' init scripts, as the sandbox's user would.
const startServers = "for name in postgresql nginx redis-server ssh; do sudo service $name start; done; pg_isready -q"

func TestAccountsRunDebiansServers(t *testing.T) {
	if testing.Short() {
		t.Skip("it installs four servers")
	}
	root, err := os.ReadFile(os.Getenv(debianEnv))
	if err != nil || os.Getenv(packagesEnv) == "" {
		testbed.Missing(t, "this test needs %s and %s, which .ci/debian makes", debianEnv, packagesEnv)
	}
	h := newHost(t)
	sb := h.create(client.Spec{
		Image: publish(t, root, v1.Config{}), Accounts: true, Network: client.Network{Allow: []string{hostA}}, Lifetime: time.Hour,
	})
	sb.expect("stat -c '%U:%G %a' /etc/shadow /usr/bin/su /var/cache/apt/archives/partial | xargs", "root:shadow 640 root:root 4755 _apt:root 700")
	sb.refuses("cat /etc/shadow", "Permission denied")
	archive := serve(t, hostA, nil, http.FileServer(http.Dir(os.Getenv(packagesEnv))).ServeHTTP)
	sb.run(`rm -f /etc/apt/sources.list.d/*; echo "deb [trusted=yes] $ARCHIVE ./" >/etc/apt/sources.list; apt-get -qq update
		echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/test`, asRoot, client.WithEnv("ARCHIVE="+archive))
	const install = "DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "

	t.Run("rootless Podman has several ids", func(t *testing.T) {
		snapshot := sb.snapshot()
		nested := box{h.create(client.Spec{Snapshot: snapshot, Nested: true, Network: client.Network{Allow: []string{hostA}}}).Sandbox, t}
		nested.run(install+`podman crun uidmap libcap2-bin
			chmod u-s /usr/bin/new?idmap; setcap cap_setuid+ep /usr/bin/newuidmap cap_setgid+ep /usr/bin/newgidmap`, asRoot)
		nested.expect(podmanRun+`sh -c 'touch /file; chown 33:33 /file; stat -c %u /file' 2>log || cat log; stat -c %u root/file`, "33\n10032")
		check(t, nested.Kill(t.Context()))
		check(t, h.DeleteSnapshot(t.Context(), snapshot))
	})

	sb.run("sudo " + install + "postgresql nginx redis-server openssh-server sudo")
	sb.run(startServers)
	sb.run(`sudo -u postgres psql -qc "create user app password 'word'"`)
	sb.expect("sudo su postgres -c 'id -un'; sudo useradd a; id -un a; sudo usermod -aG a user", "postgres\na")
	sb.expect("id -Gn", "user a") // a new group counts from the next command on
	sb.run("ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/key; cp ~/.ssh/key.pub ~/.ssh/authorized_keys")
	sb.expectServers()

	t.Run("clients in another sandbox", func(t *testing.T) {
		newResolver(t, map[string]string{"outside.test": outsideA})
		for _, port := range []int{22, 5432} {
			serveTCP(t, fmt.Sprint(outsideA, ":", port), func(conn net.Conn) { sb.relay(conn, port) })
		}
		key, err := sb.Files().Read(t.Context(), ".ssh/key")
		check(t, err)
		other := newHost(t).create(client.Spec{Network: client.Network{Allow: []string{"outside.test:22", "outside.test:5432"}}})
		other.need("ssh", "psql")
		other.run(`umask 077; printf %s "$KEY" >key`, client.WithEnv("KEY="+string(key)))
		other.expect("ssh -q -tt -i key -o StrictHostKeyChecking=no outside.test 'echo $(id -un) $(stat -c %U:%G $(tty))'", "user user:tty")
		other.expect("PGPASSWORD=word psql -h outside.test -U app -At postgres -c 'select current_user'", "app")
	})

	fork := sb.fork(1)[0]
	fork.run(startServers)
	fork.expectServers()

	check(t, fork.Kill(t.Context()))
	check(t, sb.Kill(t.Context()))
	cache, err := image.OpenCache(h.home)
	check(t, err)
	if removed, err := cache.Prune(); err != nil || len(removed) != 1 {
		t.Errorf("prune removed %v: %v", removed, err)
	}
}

func (b box) relay(conn net.Conn, port int) {
	inside, err := b.Dial(context.Background(), port)
	if err != nil {
		return
	}
	defer inside.Close()
	go func() { _, _ = io.Copy(inside, conn) }()
	_, _ = io.Copy(conn, inside)
}

// expectServers wants each of them to answer through Dial, under its own account.
func (b box) expectServers() {
	b.t.Helper()
	const postgresAsksForTLS = "\x00\x00\x00\x08\x04\xd2\x16\x2f"
	for port, exchange := range map[int][2]string{
		80: {"HEAD / HTTP/1.0\r\n\r\n", "HTTP/1.1 200"}, 6379: {"PING\r\n", "+PONG"}, 22: {"", "SSH-2.0-OpenSSH"}, 5432: {postgresAsksForTLS, "S"},
	} {
		conn, err := b.Dial(b.t.Context(), port)
		check(b.t, err)
		_, _ = io.WriteString(conn, exchange[0])
		if reply, err := bufio.NewReader(conn).Peek(len(exchange[1])); string(reply) != exchange[1] {
			b.t.Errorf("port %d says %q: %v", port, reply, err)
		}
		conn.Close()
	}
	const accounts = `for p in /proc/[0-9]*; do echo $(cat $p/comm) $(id -un $(awk '/^Uid/ {print $2}' $p/status)); done 2>/dev/null`
	b.expect(accounts+" | grep -E '^(nginx|postgres|redis-server) ' | sort -u | xargs", "nginx root nginx www-data postgres postgres redis-server redis", asRoot)
}

// An earlier release unpacked images without noting their owners.
func TestAccountsOnAnImageThatWasCachedWithoutOwners(t *testing.T) {
	h := newHost(t)
	spec := smallImage(t, map[string]string{"/app/file": "1"})
	running := h.create(spec)
	owners, _ := filepath.Glob(filepath.Join(h.state("images")[0], "..", "*", "owners"))
	if len(owners) != 1 {
		t.Fatalf("the lists of owners are %v", owners)
	}
	check(t, os.Remove(owners[0]))
	spec.Accounts = true
	sb := h.create(spec)
	sb.expect("stat -c %u file", "0")
	running.expect("cat file", "1")
}

// removeOwnedImages prunes what an ordinary user's clean-up of the test's directory could not remove.
func (h *host) removeOwnedImages() {
	owned, _ := filepath.Glob(filepath.Join(h.home, "local", "images", "*", "accounts-*"))
	if len(owned) > 0 {
		check(h.t, exec.Command(serverBinary(), append([]string{"__abx-sweep"}, owned...)...).Run())
	}
}
