package vmsetup

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// cloudKernel is Debian's package that depends on its newest kernel for virtual machines.
const cloudKernel = "linux-image-cloud-amd64"

const nameAKernel = "Give --kernel a distribution's kernel package (.deb), or a vmlinuz whose modules are installed."

// kernel is an image and its modules, on the host.
type kernel struct{ image, release, modulesDir string }

func findKernel(ctx context.Context, options Options, scratch string) (kernel, error) {
	file := options.Kernel
	if file == "" {
		var err error
		if file, err = defaultKernel(ctx, scratch, options.Progress); err != nil {
			return kernel{}, err
		}
	}
	file, err := filepath.Abs(file)
	if err != nil {
		return kernel{}, err
	}
	start, err := readStart(file)
	if err != nil {
		return kernel{}, contract.ErrInvalidArgument.Errorf("read the kernel: %w", err).Suggest(nameAKernel)
	}
	if !bytes.HasPrefix(start, []byte("!<arch>\n")) {
		return openKernel(file, filepath.Dir(filepath.Dir(file)), "/")
	}
	options.Progress(provider.Progress{Step: "unpacking " + filepath.Base(file)})
	unpacked := filepath.Join(scratch, "package")
	if _, err := output(ctx, scratch, "dpkg-deb", "--extract", file, unpacked); err != nil {
		return kernel{}, contract.ErrInvalidArgument.Errorf("unpack the kernel's package: %w", err).Suggest("Install dpkg, or fetch the package again.")
	}
	images, _ := os.ReadDir(filepath.Join(unpacked, "boot")) // without it, there is no kernel
	for _, image := range images {
		if strings.HasPrefix(image.Name(), "vmlinuz") {
			return openKernel(filepath.Join(unpacked, "boot", image.Name()), unpacked)
		}
	}
	return kernel{}, contract.ErrInvalidArgument.Errorf("%s has no /boot/vmlinuz, so it may only depend on the package that has", filepath.Base(file)).Suggest(nameAKernel)
}

// defaultKernel fetches with apt, which knows this machine's mirrors and checks signatures. It needs no root.
func defaultKernel(ctx context.Context, scratch string, progress func(provider.Progress)) (string, error) {
	depends, _ := output(ctx, scratch, "apt-cache", "depends", cloudKernel) // it fails on other distributions
	_, rest, _ := strings.Cut(depends, "Depends: ")
	if name, _, _ := strings.Cut(rest, "\n"); strings.HasPrefix(name, "linux-image-") {
		progress(provider.Progress{Step: "fetching " + name})
		if _, err := output(ctx, scratch, "apt-get", "-qq", "download", name); err != nil {
			return "", contract.ErrConnection.Errorf("fetch %s: %w", name, err).Suggest("Run `sudo apt update`, or name a file with --kernel.")
		}
		if fetched, err := os.ReadDir(scratch); err == nil && len(fetched) == 1 {
			return filepath.Join(scratch, fetched[0].Name()), nil
		}
	}
	running, _ := os.ReadFile("/proc/sys/kernel/osrelease") // without it, neither path is found
	release := strings.TrimSpace(string(running))
	for _, path := range []string{"/boot/vmlinuz-" + release, "/usr/lib/modules/" + release + "/vmlinuz"} {
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", contract.ErrConfig.Errorf("there is no kernel to use: apt knows no %s, and the running kernel has no file in /boot", cloudKernel).
		Suggest("On Debian, run `sudo apt update`. " + nameAKernel)
}

// openKernel looks for an image's modules under each of the roots.
func openKernel(image string, roots ...string) (kernel, error) {
	start, err := readStart(image)
	if err != nil {
		return kernel{}, err
	}
	k := kernel{image: image, release: releaseOf(start)}
	if k.release == "" {
		return k, contract.ErrInvalidArgument.Errorf("%s is neither a Debian package nor a Linux kernel for x86", image).Suggest(nameAKernel)
	}
	for _, root := range roots {
		for _, lib := range []string{"lib", "usr/lib"} {
			if k.modulesDir, err = filepath.EvalSymlinks(filepath.Join(root, lib, "modules", k.release)); err == nil {
				return k, nil
			}
		}
	}
	return k, contract.ErrInvalidArgument.Errorf("the kernel %s has no modules in %s", k.release, filepath.Join(roots[0], "lib/modules", k.release)).Suggest(nameAKernel)
}

// releaseOf reads the release from the header of a bzImage, or returns "".
func releaseOf(start []byte) string {
	const magicAt, versionPointerAt, setupAt = 0x202, 0x20e, 0x200
	if len(start) < versionPointerAt+2 || string(start[magicAt:magicAt+4]) != "HdrS" {
		return ""
	}
	version := start[min(len(start), setupAt+int(binary.LittleEndian.Uint16(start[versionPointerAt:]))):]
	release, _, _ := bytes.Cut(version, []byte(" "))
	if len(release) > 64 || bytes.ContainsFunc(release, func(r rune) bool { return r < ' ' || r > '~' || r == '/' }) {
		return ""
	}
	return string(release)
}

func readStart(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, 128<<10))
}

func (k kernel) copyImage(to string) error {
	content, err := os.ReadFile(k.image)
	if err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o600)
}

// output runs a program in dir, with messages in English.
func output(ctx context.Context, dir, program string, args ...string) (string, error) {
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), "LC_ALL=C"), &complaints
	printed, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(complaints.Bytes()))
	}
	return string(printed), nil
}
