package vminit

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

const (
	modulesDir    = layout.RuntimeDir + "/modules"
	modprobeStage = "__abx-modprobe"
	modprobePath  = layout.BinDir + "/modprobe"
)

func init() {
	// The kernel runs it as `modprobe -q -- NAME`. A script's own path comes before that.
	stage.Enter(modprobeStage, func(args []string) error {
		for _, name := range args[min(1, len(args)):] {
			if strings.HasPrefix(name, "-") {
				continue
			}
			if err := modprobe(name); err != nil {
				return err
			}
		}
		return nil
	})
}

func loadBootModules() error {
	paths, _ := filepath.Glob(vmlink.BootModulesDir + "/*") // the pattern is well formed
	var failures error
	for _, path := range paths {
		failures = errors.Join(failures, load(path))
	}
	if failures != nil {
		fmt.Println(failures) // some are alternatives, and one that was needed is missed soon enough
	}
	return os.RemoveAll(vmlink.BootModulesDir)
}

// offerModules lets the kernel load any other module when a program first needs it. It loads
// those that every sandbox needs itself, which is quicker.
func offerModules() error {
	if err := os.WriteFile(modprobePath, []byte("#!"+layout.ServerPath+" "+modprobeStage+"\n"), 0o755); err != nil {
		return err
	}
	for _, name := range []string{"overlay", "nf_tables", "nfnetlink_log", "nft_log", "nft_tproxy", "nft_fib_ipv4"} {
		if err := modprobe(name); err != nil {
			return err
		}
	}
	return set("/proc/sys/kernel/modprobe", modprobePath)
}

// modprobe loads a module, by its name or an alias, after those that it depends on.
func modprobe(name string) error {
	index, err := os.ReadFile(modulesDir + "/" + control.ModulesIndex)
	if err != nil {
		return err
	}
	// In the names of modules, a hyphen and an underscore are the same.
	wanted := strings.ReplaceAll(name, "-", "_")
	err = fmt.Errorf("the kernel has no module %s", name)
	for line := range strings.Lines(string(index)) {
		pattern, modules, _ := strings.Cut(strings.TrimSpace(line), " ")
		if pattern != wanted {
			if !strings.ContainsAny(pattern, "*?") {
				continue
			}
			if matches, _ := path.Match(pattern, wanted); !matches {
				continue
			}
		}
		// Only the last one decides: of those before it, some are optional.
		err = nil
		for module := range strings.FieldsSeq(modules) {
			err = load(modulesDir + "/" + module + ".ko")
		}
		if err == nil {
			return nil
		}
	}
	return err
}

func load(file string) error {
	if _, err := os.Stat("/sys/module/" + strings.TrimSuffix(path.Base(file), ".ko") + "/initstate"); err == nil {
		return nil
	}
	module, err := os.Open(file)
	if err != nil {
		return err
	}
	defer module.Close()
	if err := unix.FinitModule(int(module.Fd()), "", 0); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("load the module %s: %w", path.Base(file), err)
	}
	return nil
}
