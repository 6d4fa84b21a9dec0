package code

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// jupyterPrefix selects a Jupyter kernel whose name is also that of a built-in language.
const jupyterPrefix = "jupyter:"

// Language finds a built-in language, or else a Jupyter kernel that is installed for an account.
func (e *Engine) Language(name string, who *account.Account) (Language, error) {
	builtIn, err := LookupLanguage(name)
	if err == nil {
		return builtIn, nil
	}
	wanted := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(name)), jupyterPrefix)
	for _, dataDir := range e.jupyterPath(who) {
		kernels, _ := os.ReadDir(filepath.Join(dataDir, "kernels")) // most are missing
		for _, kernel := range kernels {
			dir := filepath.Join(dataDir, "kernels", kernel.Name())
			if strings.ToLower(kernel.Name()) != wanted {
				continue
			}
			if _, err := os.Stat(filepath.Join(dir, "kernel.json")); err != nil {
				continue
			}
			if _, err := LookupLanguage(wanted); err == nil {
				return python(jupyterPrefix+wanted, dir), nil
			}
			return python(wanted, dir), nil
		}
	}
	return Language{}, err
}

// jupyterPath lists where Jupyter keeps its data, in the order in which it looks.
func (e *Engine) jupyterPath(who *account.Account) []string {
	env := e.processes.Env()
	userData := cmp.Or(env.Get("XDG_DATA_HOME"), filepath.Join(env.Home(who), ".local/share"))
	dirs := append(filepath.SplitList(env.Get("JUPYTER_PATH")), cmp.Or(env.Get("JUPYTER_DATA_DIR"), filepath.Join(userData, "jupyter")))
	if python, err := process.LookPath("python3", env.Get("PATH"), ""); err == nil {
		dirs = append(dirs, filepath.Join(python, "../../share/jupyter")) // of a virtual environment
	}
	return append(dirs, "/usr/local/share/jupyter", "/usr/share/jupyter")
}
