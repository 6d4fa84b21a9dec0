package vmsetup

import (
	"bytes"
	"compress/gzip"
	"context"
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/agent-sandbox-go/abx/client/internal/vmdisk"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// bootModules reach the disks, and neededModules are what the guest's first process loads next.
var (
	bootModules   = []string{"virtio_mmio", "virtio_blk", "virtio_console", "erofs", "ext4"}
	neededModules = []string{"overlay", "nf_tables", "nfnetlink_log", "nft_log", "nft_tproxy", "nft_fib_ipv4"}
)

// hardwareDirs have the drivers of what a microVM lacks. They are most of a desktop's kernel.
var hardwareDirs = []string{
	"sound", "drivers/gpu", "drivers/media", "drivers/net/ethernet", "drivers/net/wireless", "drivers/scsi", "drivers/usb",
	"drivers/infiniband", "drivers/staging", "drivers/iio", "drivers/hid", "drivers/input", "drivers/hwmon", "drivers/platform",
}

// module is what one says of itself. One that is built into the kernel has no path.
type module struct {
	path  string
	bytes int64
	// needs are names of modules. wants are names or aliases, of which it needs some.
	needs, wants, aliases []string
}

// modules are a kernel's, by name.
type modules map[string]*module

// nameOf gives hyphens and underscores one spelling, as the kernel does.
func nameOf(text string) string { return strings.ReplaceAll(text, "-", "_") }

func (k kernel) writeModules(ctx context.Context, dir string, progress func(provider.Progress)) error {
	all, err := k.listModules()
	if err != nil {
		return err
	}
	if lacking := slices.DeleteFunc(slices.Concat(bootModules, neededModules), func(name string) bool { return all[name] != nil }); len(lacking) > 0 {
		return contract.ErrInvalidArgument.Errorf("the kernel %s lacks the modules %s", k.release, strings.Join(lacking, ", ")).Suggest("Use Debian's " + cloudKernel + ".")
	}
	err = vmdisk.Write(filepath.Join(dir, control.ModulesDisk), func(disk vmdisk.Disk) error {
		step := provider.Progress{Step: "copying the modules of Linux " + k.release}
		for _, m := range all {
			step.Total += m.bytes
		}
		for _, name := range slices.Sorted(maps.Keys(all)) {
			step.Done += all[name].bytes
			progress(step)
			if err := all[name].copyTo(ctx, disk, name); err != nil {
				return err
			}
		}
		return disk.Put("/"+control.ModulesIndex, 0o644, strings.NewReader(all.index()))
	})
	if err != nil {
		return err
	}
	bootDir := filepath.Join(dir, control.BootModulesDir)
	if err := os.Mkdir(bootDir, 0o700); err != nil {
		return err
	}
	for i, name := range all.loadOrder(bootModules...) {
		content, err := all[name].read()
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(bootDir, fmt.Sprintf("%02d-%s.ko", i, name)), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (k kernel) listModules() (modules, error) {
	all := modules{}
	builtIn, _ := os.ReadFile(filepath.Join(k.modulesDir, "modules.builtin")) // without it, what is built in is reported as lacking
	for path := range strings.FieldsSeq(string(builtIn)) {
		all[nameOf(strings.TrimSuffix(filepath.Base(path), ".ko"))] = &module{}
	}
	return all, filepath.WalkDir(k.modulesDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if slices.Contains(hardwareDirs, strings.TrimPrefix(path, k.modulesDir+"/kernel/")) {
			return fs.SkipDir
		}
		if name, _, isModule := strings.Cut(entry.Name(), ".ko"); isModule && entry.Type().IsRegular() {
			info, err := entry.Info()
			if err != nil {
				return err
			}
			all[nameOf(name)] = &module{path: path, bytes: info.Size()}
		}
		return nil
	})
}

func (m *module) copyTo(ctx context.Context, disk vmdisk.Disk, name string) error {
	if m.path == "" || ctx.Err() != nil {
		return ctx.Err()
	}
	content, err := m.read()
	if err == nil {
		err = m.describe(content)
	}
	if err != nil {
		return fmt.Errorf("read the module %s: %w", name, err)
	}
	return disk.Put("/"+name+".ko", 0o644, bytes.NewReader(content))
}

// read returns the module without its compression, which not every kernel can undo.
func (m *module) read() ([]byte, error) {
	stored, err := os.ReadFile(m.path)
	if err != nil {
		return nil, err
	}
	var plain io.Reader
	switch filepath.Ext(m.path) {
	case ".gz":
		plain, err = gzip.NewReader(bytes.NewReader(stored))
	case ".xz":
		plain, err = xz.NewReader(bytes.NewReader(stored))
	case ".zst":
		return zstd.DecodeTo(nil, stored)
	default:
		return stored, nil
	}
	if err != nil {
		return nil, err
	}
	return io.ReadAll(plain)
}

// describe reads the module's own notes. A kernel's package has no list of them: depmod makes that.
func (m *module) describe(content []byte) error {
	file, err := elf.NewFile(bytes.NewReader(content))
	if err != nil || file.Section(".modinfo") == nil {
		return err
	}
	notes, err := file.Section(".modinfo").Data()
	for note := range strings.SplitSeq(nameOf(string(notes)), "\x00") {
		switch key, value, _ := strings.Cut(note, "="); key {
		case "depends":
			m.needs = strings.Fields(strings.ReplaceAll(value, ",", " "))
		case "softdep":
			before, _, _ := strings.Cut(value, "post:")
			m.wants = append(m.wants, strings.Fields(strings.TrimPrefix(before, "pre:"))...)
		case "alias":
			if !strings.ContainsAny(value, ": ") { // the others name hardware
				m.aliases = append(m.aliases, value)
			}
		}
	}
	return err
}

// loadOrder lists the files to load for these modules, each after those that it needs.
func (all modules) loadOrder(names ...string) (order []string) {
	seen := map[string]bool{}
	var visit func(name string)
	visit = func(name string) {
		m := all[name]
		if m == nil || m.path == "" || seen[name] {
			return
		}
		seen[name] = true
		for _, wanted := range m.wants {
			for _, provider := range all.answering(wanted) {
				visit(provider)
			}
		}
		for _, needed := range m.needs {
			visit(needed)
		}
		order = append(order, name)
	}
	for _, name := range names {
		visit(name)
	}
	return order
}

func (all modules) answering(nameOrAlias string) (names []string) {
	for name, m := range all {
		if name == nameOrAlias || slices.Contains(m.aliases, nameOrAlias) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// index returns control.ModulesIndex.
func (all modules) index() string {
	var index strings.Builder
	for _, name := range slices.Sorted(maps.Keys(all)) {
		order := strings.Join(all.loadOrder(name), " ")
		for _, key := range append([]string{name}, all[name].aliases...) {
			fmt.Fprintln(&index, key, order)
		}
	}
	return index.String()
}
