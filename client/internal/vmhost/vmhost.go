// Package vmhost says whether this machine can run microVMs, and what to do if not.
package vmhost

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// QEMU is the program that runs a microVM.
const QEMU = "qemu-system-x86_64"

// CheckKVM returns an error with the cause and both remedies unless KVM can run a guest.
func CheckKVM() error {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // if it cannot be read, no flag is found
	cause, cure := kvmFault(string(cpuinfo), "/dev/kvm")
	if cause == "" {
		return nil
	}
	return contract.ErrFeatureNotSupported.Errorf("this machine has no usable KVM: %s", cause).
		Suggest(cure + " Or set microvm.accelerator to emulate (ABX_MICROVM_ACCELERATOR=emulate), which is slow and is no security boundary.")
}

func kvmFault(cpuinfo, device string) (cause, cure string) {
	// Some hosts have a device that opens, and then cannot run a kernel. So the processor is asked first.
	if words := strings.Fields(cpuinfo); !slices.Contains(words, "vmx") && !slices.Contains(words, "svm") {
		return "the processor shows no vmx or svm flag", "Turn on virtualization in the firmware or, in a virtual machine, nested virtualization."
	}
	file, err := os.OpenFile(device, os.O_RDWR, 0)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return err.Error(), "Join the group kvm (`sudo usermod -aG kvm $USER`), and log in again."
	case err != nil:
		return err.Error(), "Load the module kvm_intel or kvm_amd or, in a container, pass --device /dev/kvm."
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && os.Geteuid() == 0 && info.Mode()&0o066 == 0 {
		return "only root may open " + device + ", and QEMU never runs as root", "Give the device to the group kvm, with mode 660."
	}
	return "", ""
}

// CheckPrograms returns an error that says what to install, if anything is missing.
func CheckPrograms() error {
	if _, err := exec.LookPath(QEMU); err != nil {
		return contract.ErrConfig.Errorf("the microvm provider needs %s, which is not on PATH", QEMU).
			Suggest("Install QEMU 7.2 or later: `sudo apt install qemu-system-x86`, or `sudo dnf install qemu-system-x86-core`.")
	}
	if !slices.ContainsFunc([]string{"mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"}, func(name string) bool {
		_, err := exec.LookPath(name)
		return err == nil
	}) {
		return contract.ErrConfig.Errorf("the microvm provider needs mke2fs, which is not installed").Suggest("Install the package e2fsprogs.")
	}
	return nil
}

// Manifest makes a directory a finished system.
type Manifest struct {
	localstate.Versioned
	// Kernel is the kernel's release, as `uname -r` prints it.
	Kernel string `json:"kernel"`
	// Programs are those of the host that the default root has, beside BusyBox.
	Programs []string `json:"programs"`
}

// System returns the directory of the kernel and the default root. A later setup makes another,
// so the files in this one never change.
func System(root localstate.Root) (string, error) {
	dir, err := filepath.EvalSymlinks(root.System())
	if err == nil {
		_, err = localstate.ReadJSON[Manifest](filepath.Join(dir, control.ManifestFile))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", contract.ErrConfig.Errorf("the microvm provider has no kernel yet in %s", root.MicroVM()).
			Suggest("Run `abx provider setup --provider microvm`.")
	}
	return dir, err
}
