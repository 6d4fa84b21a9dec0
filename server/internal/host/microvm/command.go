package microvm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// changesDrive is QEMU's name for the disk that the guest writes.
const changesDrive = vmlink.ChangesDisk

// commandLine is QEMU's arguments. It names no file by its path, and nothing of the user's.
type commandLine struct {
	args []string
	// files are inherited from descriptor 3 on. Those in opened were opened for QEMU alone.
	files, opened []*os.File
}

func (c *commandLine) add(args ...string) { c.args = append(c.args, args...) }

func (c *commandLine) pass(file *os.File) (fd int) {
	c.files = append(c.files, file)
	return 2 + len(c.files)
}

func (c *commandLine) close() {
	for _, file := range c.opened {
		file.Close()
	}
}

func fdsetPath(set int) string { return "/dev/fdset/" + strconv.Itoa(set) }

func (c *commandLine) addSocket(name string, socket *os.File) {
	c.add("-chardev", fmt.Sprintf("socket,id=%s,fd=%d", name, c.pass(socket)))
}

func (c *commandLine) addDisk(name string, file *os.File, options string) {
	fd := c.pass(file)
	c.add("-add-fd", fmt.Sprintf("fd=%d,set=%[1]d", fd),
		"-drive", fmt.Sprintf("if=none,id=%s,file=%s,format=raw,file.locking=off,%s", name, fdsetPath(fd), options),
		"-device", fmt.Sprintf("virtio-blk-device,drive=%s,serial=%[1]s", name))
}

func (c *commandLine) build(d *controlv1.LocalLaunch, from *snapshot, l *link, monitor, console *os.File) error {
	c.add("-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-machine", "microvm,memory-backend=ram,rtc=off,pcie=off,usb=off,suppress-vmdesc=on,dump-guest-core=off,mem-merge=off",
		"-smp", strconv.Itoa(from.shape.CPUs), "-m", fmt.Sprint(from.shape.MemoryMiB),
		"-global", "virtio-mmio.force-legacy=false", "-global", "migration.send-configuration=false",
		// Whatever path this names, QEMU gets its standard input. See the filter in confine.go.
		"-object", fmt.Sprintf("memory-backend-file,id=ram,size=%dM,share=off,mem-path=%s", from.shape.MemoryMiB, stage.FDPath(0)))
	if from.shape.Emulated {
		// Wide vectors and five-level page tables are slow to emulate, and gain nothing.
		c.add("-accel", "tcg,tb-size=64", "-cpu", "max,la57=off,pku=off")
	} else {
		// Without vmx and svm a guest cannot reach the part of KVM that nests machines.
		c.add("-accel", "kvm", "-cpu", "host,vmx=off,svm=off")
	}
	c.addSocket("monitor", monitor)
	c.addSocket("console", console)
	c.addSocket("line", l.theirs[0])
	c.addSocket("channel", l.theirs[1])
	c.add("-mon", "monitor,mode=control", "-serial", "chardev:console", "-device", "virtio-serial-device,max_ports=3",
		"-device", fmt.Sprint("virtserialport,chardev=line,nr=", vmlink.LinePort),
		"-device", fmt.Sprint("virtserialport,chardev=channel,nr=", vmlink.ChannelPort))

	for _, disk := range [][2]string{{vmlink.RootDisk, control.RootDisk}, {vmlink.ModulesDisk, control.ModulesDisk}} {
		file, err := os.Open(filepath.Join(d.GetDir(), disk[1]))
		if err != nil {
			return err
		}
		c.opened = append(c.opened, file)
		c.addDisk(disk[0], file, "readonly=on")
	}
	// With snapshot=on the guest's writes go to a nameless file in QEMU's work directory. See stall.go for werror.
	c.addDisk(changesDrive, from.disk, "snapshot=on,werror=enospc")
	if from.devices != nil {
		c.add("-incoming", "defer")
		return nil
	}
	return c.addKernel(systemDir(d), from.shape.Emulated)
}

func (c *commandLine) addKernel(systemDir string, isEmulated bool) error {
	kernel, kernelErr := inMemory("kernel", func(to io.Writer) error { return copyFile(to, filepath.Join(systemDir, control.KernelFile)) })
	initrd, initrdErr := inMemory("initrd", func(to io.Writer) error { return writeInitrd(to, systemDir) })
	c.opened = append(c.opened, kernel, initrd)
	if err := errors.Join(kernelErr, initrdErr); err != nil {
		return err
	}
	// A panic and a reboot both make QEMU exit. A pause must not look like a hang to the guest.
	parameters := []string{"console=ttyS0", "quiet", "panic=-1", "reboot=t", "pci=off", "no_timer_check", "nowatchdog", "rcupdate.rcu_cpu_stall_suppress=1",
		"cryptomgr.notests", "init_on_alloc=0", "transparent_hugepage=madvise", "rdinit=" + layout.ServerPath}
	if isEmulated {
		// On a busy host the kernel fails to time its own clock, and hangs. Emulation has no
		// speculation to guard against.
		parameters = append(parameters, fmt.Sprint("tsc_early_khz=", timeStampKHz()), "tsc=reliable", "mitigations=off")
	}
	parameters = append(parameters, "--", vmlink.InitStage)
	c.add("-kernel", stage.FDPath(c.pass(kernel)), "-initrd", stage.FDPath(c.pass(initrd)), "-append", strings.Join(parameters, " "))
	return nil
}
