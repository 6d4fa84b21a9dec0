// Package app assembles a server: the gate, the engines and the faces on top.
package app

import (
	"cmp"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent"
	"github.com/agent-sandbox-go/abx/server/internal/engine/code"
	"github.com/agent-sandbox-go/abx/server/internal/engine/commands"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/face/envd"
	"github.com/agent-sandbox-go/abx/server/internal/face/interpreter"
	"github.com/agent-sandbox-go/abx/server/internal/face/rest"
	"github.com/agent-sandbox-go/abx/server/internal/face/rpc"
	"github.com/agent-sandbox-go/abx/server/internal/journal"
	"github.com/agent-sandbox-go/abx/server/internal/memory"
	"github.com/agent-sandbox-go/abx/server/internal/route"
	"github.com/agent-sandbox-go/abx/server/internal/service"
)

const usualBaseDir = "/home/user"

// Config is all that a server is built from. It reads no setting of its own.
// The zero value works.
type Config struct {
	// Policy is nil for the empty policy.
	Policy *policy.Document
	// PolicyOptions have the preset, the group switches and the tokens.
	PolicyOptions policy.Options
	// BaseDir bounds paths. Empty means /home/user where that exists, else the working directory.
	BaseDir string
	// Workdir is where relative paths and commands start. Empty means the base directory.
	Workdir string
	// MaxUploadSize, unless 0, replaces the default size limit of transfers.
	MaxUploadSize int64
	// Audit receives the audit lines. Nil discards them.
	Audit io.Writer
	// Journal records commands, changes to files and limits hit. Nil records nothing.
	Journal *journal.Journal

	// Env is what commands inherit, as NAME=value, less the server's secrets. Nil means the server's own.
	Env []string
	// ExtraEnv is laid over that, whatever its names.
	ExtraEnv map[string]string
	// User runs commands and owns new files. Empty means the server's own.
	User string
	// Spawn is as in [process.Options].
	Spawn func(*process.Child) (pid int, err error)
	// Memory is what the server allows itself. Zero means [memory.Shared].
	Memory memory.Plan

	// Commands are the named commands written in Go. Nil means none.
	Commands *commands.Table
	// PythonCommands is a file of named commands written in Python.
	PythonCommands string
	// Refit, unless nil, is called once that file, which may have set Policy, is loaded. It applies the
	// file's group switches, and works out again the settings that depend on them.
	Refit func(config *Config, switched map[contract.Group]bool) error
	// Browser is the path of Chromium. Empty means that it is found on PATH.
	Browser string
}

// App is an assembled server.
type App struct {
	Gate      *admission.Gate
	Processes *process.Engine
	// Account is the configured user, or nil for the server's own.
	Account *account.Account
	// These faces are mounted, and may have listeners of their own too.
	Envd        *envd.Face
	Interpreter *interpreter.Face
	// Memory is the plan that the server keeps to.
	Memory memory.Plan

	budget    *memory.Budget
	calls     calls
	agents    *agent.Engine
	service   *service.Service
	routes    func() []route.Route
	rest, rpc func() http.Handler
	mounts    []mount
	closers   []func()
	closing   sync.Once
}

type mount struct {
	serves  func(*http.Request) bool
	handler http.Handler
}

// New assembles a server. Unless there are Python commands, or agents to resume, it starts nothing.
func New(config Config) (*App, error) {
	a := &App{Memory: config.Memory}
	if a.Memory == 0 {
		a.Memory = memory.Shared()
	}
	a.budget = a.Memory.Replies()
	if err := a.prepare(config); err != nil {
		return nil, err
	}
	table := cmp.Or(config.Commands, &commands.Table{})
	var ownRoutes []route.Route
	if config.PythonCommands != "" {
		var err error
		if ownRoutes, err = a.loadPython(&config, table); err != nil {
			a.Processes.Close()
			return nil, contract.ErrConfig.Errorf("cannot load the commands of %s: %w", config.PythonCommands, err).
				Suggest("Check that python3 is installed, and correct the file.")
		}
	}

	a.Gate.RestoreWorkdir = a.Processes.RestoreDir
	a.agents = a.newAgents(config)
	a.service = service.New(service.Config{
		Gate: a.Gate, Processes: a.Processes, Account: a.Account, Commands: table, Browser: config.Browser, Agents: a.agents,
	})
	a.onClose(a.service.Close)
	a.Envd = envd.New(envd.Config{Gate: a.Gate, Processes: a.Processes, DefaultUser: config.User})
	a.Interpreter = interpreter.New(interpreter.Config{Gate: a.Gate, Code: code.New(a.Processes, code.Options{}), DefaultUser: config.User})
	a.Mount(a.Envd.Handles, a.Envd)
	a.Mount(a.Interpreter.Handles, a.Interpreter)
	a.onClose(a.Envd.Close)
	a.routes = sync.OnceValue(func() []route.Route { return route.Bind(a.service) })
	a.rest = sync.OnceValue(func() http.Handler { return rest.New(a.Gate, slices.Concat(a.routes(), ownRoutes)) })
	a.rpc = sync.OnceValue(func() http.Handler { return rpc.New(a.Gate, a.routes()) })
	return a, nil
}

// prepare makes the gate, and the engine that starts processes under its policy.
func (a *App) prepare(config Config) (err error) {
	if a.Gate, err = NewGate(config); err != nil {
		return err
	}
	if config.User != "" {
		if a.Account, err = account.Lookup(config.User); err != nil {
			return err
		}
	}
	if a.Gate.Policy().ForbidsRoot && cmp.Or(a.Account, account.Own()).UID == 0 {
		return contract.ErrPolicyInvalid.Errorf("the policy has allow_root: false, but commands would run as root").
			Suggest("Name another user for the sandbox, or run the server as one.")
	}
	a.Processes = process.New(process.Options{
		Env: config.Env, Secret: a.Gate.IsSecret, Dir: a.Gate.Workdir(), DirOwner: a.Account, Spawn: config.Spawn, Budget: a.Memory.Output(),
		Journal: config.Journal,
	})
	a.Processes.Env().Set(config.ExtraEnv)
	return nil
}

// NewGate returns the gate that a server of this configuration has.
func NewGate(config Config) (*admission.Gate, error) {
	compiled, err := policy.Compile(config.Policy, config.PolicyOptions)
	if err != nil {
		return nil, err
	}
	if getenv := config.PolicyOptions.Getenv; getenv != nil {
		for _, name := range compiled.SecretVariables {
			config.Journal.Hide(getenv(name))
		}
	}
	base := config.BaseDir
	if base == "" {
		if info, err := os.Stat(usualBaseDir); err == nil && info.IsDir() {
			base = usualBaseDir
		} else if base, err = os.Getwd(); err != nil {
			return nil, contract.ErrConfig.Errorf("there is no base directory: %w", err).Suggest("Name one with --base-dir.")
		}
	}
	return admission.New(admission.Config{
		Policy: compiled, BaseDir: base, Workdir: config.Workdir, Path: config.searchPath(),
		MaxUploadSize: config.MaxUploadSize, Audit: config.Audit, Journal: config.Journal,
	}), nil
}

// searchPath returns the PATH that commands will have.
func (c Config) searchPath() string {
	return cmp.Or(c.ExtraEnv["PATH"], process.New(process.Options{Env: c.Env}).Env().Get("PATH"))
}

// Mount gives handler the requests that serves accepts, ahead of the REST routes.
// The handler admits its own calls. Mount must be called before any request is served.
func (a *App) Mount(serves func(*http.Request) bool, handler http.Handler) {
	a.mounts = append(a.mounts, mount{serves, handler})
}

// onClose has Close call stop. It must be called before any request is served.
func (a *App) onClose(stop func()) { a.closers = append(a.closers, stop) }

// Close ends every process that the server started. Doing so again has no effect.
func (a *App) Close() {
	a.closing.Do(func() {
		a.agents.Close() // first, so that no queued turn starts when the one before it is killed
		a.Processes.Close()
		for _, stop := range slices.Backward(a.closers) {
			stop()
		}
	})
}

// ServeHTTP serves every face.
func (a *App) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set(wire.VersionHeader, contract.Version)
	if !a.refusesPage(w, r) {
		a.watch(w, r, a.dispatch)
	}
}

func (a *App) dispatch(w http.ResponseWriter, r *http.Request) {
	for _, m := range a.mounts {
		if m.serves(r) {
			m.handler.ServeHTTP(w, r)
			return
		}
	}
	if strings.HasPrefix(r.URL.Path, rpc.Prefix) {
		a.rpc().ServeHTTP(w, r)
	} else {
		a.rest().ServeHTTP(w, r)
	}
}

// TerminalHandler serves only the WebSockets, for a listener of their own on this port.
func (a *App) TerminalHandler(port int) http.Handler {
	a.service.SetTerminalPort(port)
	sockets := sync.OnceValue(func() http.Handler {
		return rest.New(a.Gate, slices.DeleteFunc(slices.Clone(a.routes()), func(r route.Route) bool { return r.Socket == nil }))
	})
	return a.Guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { sockets().ServeHTTP(w, r) }))
}
