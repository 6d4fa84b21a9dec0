package vmsetup

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/vmdisk"
	"github.com/agent-sandbox-go/abx/contract"
)

// hostPrograms go into the default root, where the host has them in /usr/bin. With them a sandbox
// can run scripts and code cells, and fetch a page, as a local one without an image can.
var hostPrograms = []string{"bash", "nohup", "python3", "curl"}

const certificates = "/etc/ssl/certs/ca-certificates.crt"

// rootDirs are those that a Linux system is expected to have.
var rootDirs = map[string]fs.FileMode{
	"/etc": 0o755, "/home": 0o755, "/mnt": 0o755, "/opt": 0o755, "/root": 0o700, "/run": 0o755, "/usr/local/bin": 0o755, "/usr/sbin": 0o755,
	"/var/log": 0o755, "/tmp": 0o777 | fs.ModeSticky, "/var/tmp": 0o777 | fs.ModeSticky,
}

// rootLinks make one directory of each pair, as distributions now do.
var rootLinks = map[string]string{"/bin": "usr/bin", "/sbin": "usr/sbin", "/lib": "usr/lib", "/lib64": "usr/lib64", "/var/run": "../run", "/etc/mtab": "../proc/mounts"}

func findBusyBox() (string, error) {
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return "", contract.ErrConfig.Errorf("the default root is made from BusyBox, which is not installed").
			Suggest("Run `sudo apt install busybox-static`, or `sudo dnf install busybox`.")
	}
	return busybox, nil
}

// rootWriter copies files of the host to the same places on a disk.
type rootWriter struct {
	ctx     context.Context
	disk    vmdisk.Disk
	written map[string]bool
}

// writeRoot makes the default root, and returns which of hostPrograms it has.
func writeRoot(ctx context.Context, diskPath, busybox string) (programs []string, err error) {
	applets, err := output(ctx, "/", busybox, "--list")
	if err != nil {
		return nil, err
	}
	err = vmdisk.Write(diskPath, func(disk vmdisk.Disk) error {
		w := rootWriter{ctx, disk, map[string]bool{}}
		if err := w.addLayout(); err != nil {
			return err
		}
		if err := w.addProgram("/usr/bin/busybox", busybox); err != nil {
			return err
		}
		if programs, err = w.addHostPrograms(); err != nil {
			return err
		}
		for applet := range strings.FieldsSeq(applets) {
			// abx has its own modprobe, which knows where a guest's modules are.
			if name := "/usr/bin/" + applet; !w.written[name] && applet != "modprobe" {
				if err := disk.Symlink("busybox", name); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return programs, err
}

func (w rootWriter) addLayout() error {
	for dir, mode := range rootDirs {
		if err := w.disk.Mkdir(dir, mode); err != nil {
			return err
		}
		if err := w.disk.Chmod(dir, mode); err != nil {
			return err
		}
	}
	for name, target := range rootLinks {
		if err := w.disk.Symlink(target, name); err != nil {
			return err
		}
	}
	return nil
}

func (w rootWriter) addHostPrograms() (added []string, err error) {
	for _, name := range hostPrograms {
		program := "/usr/bin/" + name
		if _, err := os.Stat(program); err != nil {
			continue
		}
		if err := w.addProgram(program, program); err != nil {
			return nil, err
		}
		added = append(added, name)
	}
	if _, err := os.Stat(certificates); err == nil {
		if err := w.addFile(certificates, certificates); err != nil {
			return nil, err
		}
		if err := w.disk.Symlink(certificates, "/usr/lib/ssl/cert.pem"); err != nil {
			return nil, err
		}
	}
	if slices.Contains(added, "python3") {
		err = w.addPythonLibrary()
	}
	return added, err
}

// addPythonLibrary adds the standard library, and no package that has been installed beside it.
func (w rootWriter) addPythonLibrary() error {
	printed, err := output(w.ctx, "/", "/usr/bin/python3", "-I", "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))")
	if err != nil {
		return err
	}
	return filepath.WalkDir(strings.TrimSpace(printed), func(file string, entry fs.DirEntry, err error) error {
		switch name := filepath.Base(file); {
		case err != nil:
			return err
		case entry.IsDir() && (name == "test" || name == "site-packages" || strings.HasPrefix(name, "config-")):
			return fs.SkipDir
		case !entry.Type().IsRegular():
			return nil
		case strings.HasSuffix(name, ".so"):
			return w.addProgram(file, file)
		}
		return w.addFile(file, file)
	})
}

// addProgram also adds the libraries that it is linked to.
func (w rootWriter) addProgram(name, file string) error {
	linked, _ := output(w.ctx, "/", "ldd", file) // it fails for a static program
	for word := range strings.FieldsSeq(linked) {
		if path.IsAbs(word) {
			if err := w.addFile(word, word); err != nil {
				return err
			}
		}
	}
	return w.addFile(name, file)
}

func (w rootWriter) addFile(name, from string) error {
	if top, _, _ := strings.Cut(name[1:], "/"); rootLinks["/"+top] != "" {
		name = "/usr" + name
	}
	if w.written[name] {
		return nil
	}
	w.written[name] = true
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := w.disk.Put(name, info.Mode().Perm(), file); err != nil {
		return err
	}
	return w.disk.Chtimes(name, info.ModTime(), info.ModTime()) // Python trusts its caches by this time
}
