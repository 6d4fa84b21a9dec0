//go:build linux

package local_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
)

func TestImagesUserRunsTheCommands(t *testing.T) {
	h := newHost(t)
	withUser := func(user string) client.Spec {
		return smallImageOf(t, user, map[string]string{
			"/etc/passwd": "root:x:0:0::/root:/bin/sh\ngames:x:5:60::/var/games:/usr/sbin/nologin\n", "/etc/group": "root:x:0:\nadm:x:4:\ngames:x:60:\n",
		})
	}
	const who = "echo $(id -un) $(id -u):$(id -g) $HOME"
	for _, accounts := range []bool{false, true} {
		for user, want := range map[string]string{
			"games": "games 5:60 /var/games", "5": "games 5:60 /var/games", "games:adm": "games 5:4 /var/games",
			"1234": "user 1234:0 /home/user", "root": "root 0:0 /root", "": "user 1000:1000 /home/user",
		} {
			spec := withUser(user)
			spec.Accounts = accounts
			sb := h.create(spec)
			sb.expect("touch ~/file; "+who, want)
			if user == "games" {
				sb.expect("id -u", "0", asRoot)
				h.create(client.Spec{Snapshot: sb.snapshot(), Mounts: spec.Mounts}).expect("echo >>~/file; "+who, want)
				spec.User = "ann"
				h.create(spec).expect(who, "ann 1000:1000 /home/ann")
			}
			check(t, sb.Kill(t.Context()))
		}
	}
	_, err := h.Create(t.Context(), withUser("missing"))
	testbed.ExpectError(t, err, contract.ErrInvalidArgument, `USER "missing"`, "--user")
}

// Docker runs each of these images.
func TestImagesUserWithAnUnusualEntry(t *testing.T) {
	const table = "root:x:0:0::/root:/bin/sh\nguest:x:405:100::/dev/null:/sbin/nologin\n2000:x:2000:2000::/srv:/bin/sh\nweb:x:7:7::/srv:/bin/sh\n"
	for name, test := range map[string]struct {
		user, want string
		files      map[string]string
	}{
		"a home in /dev, as Alpine's guest has": {"guest", "guest 405 /home/guest", map[string]string{"/etc/passwd": table}},
		"a name that is a number":               {"2000", "user 2000 /srv", map[string]string{"/etc/passwd": table}},
		"a linked table, as Nix makes":          {"web", "web 7 /srv", map[string]string{"/etc/passwd": "->/nix/store/passwd", "/nix/store/passwd": table}},
	} {
		t.Run(name, func(t *testing.T) {
			spec := smallImageOf(t, test.user, test.files)
			spec.Workdir, spec.Network.Off = ".", true // the home
			newHost(t).create(spec).expect("touch file; echo $(id -un) $(id -u) $PWD", test.want)
		})
	}

	// The link means the image's file, and never the host's.
	hosts := t.TempDir() + "/passwd"
	check(t, os.WriteFile(hosts, []byte(table), 0o644))
	_, err := newHost(t).Create(t.Context(), smallImageOf(t, "web", map[string]string{"/etc/passwd": "->" + hosts}))
	testbed.ExpectError(t, err, contract.ErrInvalidArgument, `USER "web"`)
}

// rename is the system call itself. mv would hide a failure by copying.
const rename = `perl -e 'rename shift, shift or die "$!\n"' `

func TestDirectoriesOfLowerLayersCanBeRenamed(t *testing.T) {
	for _, accounts := range []bool{false, true} {
		h := newHost(t)
		spec := smallImage(t, map[string]string{
			"/app/src/a": "a", "/app/src/deep/er/b": "b", "/app/src/link": "->a", "/app/src/gone": "", "/app/other/c": "c", "/app/full/d": "d",
		})
		spec.Accounts, spec.User, spec.Workdir = accounts, "root", "/app"
		sb := h.create(spec)
		sb.need("git", "perl")
		const listing = "find . -printf '%p %m %u %Ts\n' | sort"
		sb.run("rm src/gone; echo new >src/new; chown 7 src/deep/er; chmod 555 src/deep; git init -q; git add .")
		before := sb.run("cd src; " + listing)
		// A file that is open stays the same file.
		sb.expect("exec 3>>src/a; git mv src lib; printf 2 >&3; cat lib/a; touch -r lib/deep/er/b lib/a; ls | xargs", "a2full lib other")
		sb.expect("cd lib; "+listing, before)

		sb.refuses(rename+"other full", "Directory not empty")
		sb.expect("cat other/c full/d; ls -A | xargs", "cd.git full lib other")
		check(t, sb.Files().Move(t.Context(), "full", "moved"))

		restored := h.create(client.Spec{Snapshot: sb.snapshot(), Mounts: spec.Mounts})
		for _, copied := range []box{restored, sb.fork(1)[0]} {
			copied.expect("git mv lib/deep lib/shallow; git mv lib pkg; "+rename+"/app/moved/ /moved; cat pkg/shallow/er/b /moved/d; ls | xargs", "bdother pkg")
		}
	}

	plain := newHost(t).create(client.Spec{})
	plain.run("git init -q; mkdir -p src/sub; echo 1 >src/sub/file; git add src; chmod 555 src/sub")
	plain.fork(1)[0].expect("git mv src lib; cat lib/sub/file; stat -c %a lib/sub", "1\n555")
}

func TestPipAndNpmInstallIntoTheHome(t *testing.T) {
	var npmPackage bytes.Buffer
	zipped := gzip.NewWriter(&npmPackage)
	archive := tar.NewWriter(zipped)
	for name, content := range map[string]string{
		"package/package.json": `{"name": "npm-greet", "version": "1.0.0", "bin": "greet.js"}`, "package/greet.js": "#!/usr/bin/env node\nconsole.log('from npm')",
	} {
		check(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, _ = io.WriteString(archive, content)
	}
	check(t, archive.Close())
	check(t, zipped.Close())
	registry := serve(t, hostA, nil, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(npmPackage.Bytes()) })

	sb := newHost(t).create(client.Spec{Network: client.Network{Allow: []string{hostA}}})
	sb.need("pip", "npm")
	sb.run("pip install --disable-pip-version-check --index-url " + serve(t, hostA, nil, wheelIndex) + " greeting")
	sb.run("npm install -g --no-audit --no-update-notifier --registry " + registry + " " + registry + "/npm-greet.tgz")
	sb.expect("pip-greet; npm-greet; command -v pip-greet npm-greet", "from pip\nfrom npm\n/home/user/.local/bin/pip-greet\n/home/user/.local/bin/npm-greet")
}

func TestLimitsAreVisibleToRuntimes(t *testing.T) {
	sb, _ := newHost(t).limited(client.Resources{CPUs: 1, MemoryMiB: 512})
	sb.need("java")
	// These are the figures behind availableProcessors and maxMemory, without compiling a program.
	shown := sb.run("java -Xlog:gc+init -XX:+UseSerialGC -version 2>&1 | grep -e CPUs -e 'Heap Max'")
	if !strings.Contains(shown, " 1 available") || !strings.Contains(shown, "Heap Max Capacity: 128M") {
		t.Errorf("Java sees:\n%s", shown)
	}
	sb.expect("cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes 2>/dev/null || true", "536870912")
	sb.refuses("for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do echo 999999999 >$file; done 2>&1 | grep Read-only; exit 1", "Read-only file system", asRoot)
	sb.expect("find /sys/fs/cgroup -name 'abx-*'", "")
}

func TestNodeSeesTheMemoryOfItsSandbox(t *testing.T) {
	sb, _ := newHost(t).limited(client.Resources{MemoryMiB: 512})
	sb.need("node")
	sb.expect("node -p 'process.constrainedMemory() / 2**20'", "512")
}

func TestDiskLimit(t *testing.T) {
	h := newHost(t)
	onImage := smallImage(t, map[string]string{"/app/old/file": "1", "/app/kept": "2", "/opt/gone": "3"})
	withAccounts := onImage
	withAccounts.Accounts, withAccounts.User = true, "root"
	for name, spec := range map[string]client.Spec{"plain": {}, "image": onImage, "accounts": withAccounts} {
		if testing.Short() && name != "accounts" { // that one covers the most
			continue
		}
		spec.Resources.DiskMiB = 64
		sb := h.create(spec)
		for _, file := range []string{"big", "/tmp/big"} {
			sb.refuses("head -c 100M /dev/zero >"+file, "No space left on device")
			testbed.ExpectError(t, sb.Files().Write(t.Context(), "more", strings.NewReader("x")), contract.ErrDiskFull)
			sb.expect("rm "+file+"; echo ok", "ok")
		}
		sb.run("head -c 5M /dev/urandom >fits; sha256sum fits >sum")
		if info, err := sb.Info(t.Context()); err != nil || info.Resources.DiskMiB != 64 || info.Usage.DiskBytes < 5<<20 {
			t.Errorf("%s: %+v, %v", name, info, err)
		}
		if spec.Image != "" {
			sb.run("rm -r old /opt; mkdir old")
		}
		fork := sb.fork(1)[0]
		fork.refuses("sha256sum --quiet -c sum && head -c 100M /dev/zero >big", "No space left on device")
		if spec.Image != "" {
			h.create(client.Spec{Snapshot: sb.snapshot(), Mounts: spec.Mounts}).expect("ls old; cat kept; test ! -e /opt", "2")
		}
	}
	_, err := h.Create(t.Context(), client.Spec{Resources: client.Resources{DiskMiB: 512, MemoryMiB: 256}})
	testbed.ExpectError(t, err, contract.ErrFeatureNotSupported, "in memory", "memory limit")
}

func TestNesting(t *testing.T) {
	h := newHost(t)
	nested, plain := h.create(client.Spec{Nested: true, Network: client.Network{Off: true}}), h.create(client.Spec{Network: client.Network{Off: true}})
	nested.need("bwrap", "chromium")
	const bubblewrap = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp sh -c 'echo /proc/[0-9]*'"
	nested.expect(bubblewrap, "/proc/1 /proc/2")
	nested.fork(1)[0].expect(bubblewrap, "/proc/1 /proc/2")
	plain.refuses(bubblewrap, "bwrap: ")

	const chromium = `chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update \
		--disable-sync --user-data-dir=profile --dump-dom 'data:text/html,<script>document.write(6 * 7)</script>' 2>log || { cat log; exit 1; }`
	if page := nested.run(chromium); !strings.Contains(page, "<body>42") {
		t.Errorf("Chromium shows %q", page)
	}
	// Without it Chromium gives up, and only because of its sandbox.
	if output, status := plain.try(chromium); status == 0 {
		t.Errorf("Chromium's sandbox started: %s", output)
	}
	plain.run(strings.Replace(chromium, "--user-data-dir=profile", "--no-sandbox --user-data-dir=other", 1))
}

// podmanRun begins a line that runs a container on the sandbox's own programs.
const podmanRun = `mkdir -p root/usr; cp -d /bin /lib /lib64 root 2>/dev/null || true
	podman --storage-driver vfs run --rm --network host --cgroups disabled -v /usr:/usr:ro --rootfs $PWD/root `

func TestRootlessPodman(t *testing.T) {
	sb := newHost(t).create(client.Spec{Nested: true, Network: client.Network{Off: true}})
	sb.need("podman")
	sb.expect(podmanRun+`sh -c 'echo $$ $(id -u)' 2>log || cat log`, "1 0")
}
