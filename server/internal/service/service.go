// Package service has the handler of each endpoint, which REST and RPC share. A
// handler puts an admitted call's arguments through the guards, hands them to an
// engine and shapes the reply.
package service

import (
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent"
	"github.com/agent-sandbox-go/abx/server/internal/engine/browser"
	"github.com/agent-sandbox-go/abx/server/internal/engine/commands"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/system"
	"github.com/agent-sandbox-go/abx/server/internal/engine/terminal"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
	"github.com/agent-sandbox-go/abx/server/internal/route"
	"github.com/agent-sandbox-go/abx/server/internal/service/agentsapi"
)

// Config is what a Service works with.
type Config struct {
	Gate      *admission.Gate
	Processes *process.Engine
	// Account runs commands and owns new files. Nil means the server's user.
	Account  *account.Account
	Commands *commands.Table
	// Browser is the path of Chromium, or empty.
	Browser string
	Agents  *agent.Engine
}

// Service implements every endpoint. It is safe for concurrent use.
type Service struct {
	route.AgentsHandlers

	config    Config
	started   time.Time
	tools     tool.Runner
	system    *system.System
	terminals *terminal.Sessions
	browser   *browser.Browser
	outputs   outputIndexes

	terminalPort atomic.Int32
}

var _ route.Handlers = (*Service)(nil)

// New returns a Service. It starts nothing.
func New(config Config) *Service {
	tools := tool.Runner{Processes: config.Processes, Account: config.Account}
	return &Service{
		AgentsHandlers: agentsapi.New(config.Gate, config.Agents),

		config: config, started: time.Now(), tools: tools,
		system:    system.New(tools),
		terminals: terminal.New(config.Processes),
		browser: browser.New(browser.Options{
			Path: config.Browser, Processes: config.Processes, Account: config.Account,
			CheckURL: config.Gate.CheckURL, CheckSocket: config.Gate.CheckSocket,
		}),
	}
}

// Close frees what outlives the service's processes.
func (s *Service) Close() { s.browser.Close() }

// SetTerminalPort says where the terminal's WebSocket has a listener of its own.
func (s *Service) SetTerminalPort(port int) { s.terminalPort.Store(int32(port)) }

func seconds(n float64) time.Duration {
	const century = 100 * 365 * 24 * 3600
	return time.Duration(math.Ceil(min(n, century) * float64(time.Second)))
}

func unixSeconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

// text makes a name from the system fit for a protobuf string.
func text(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }

// flag is a field that is present only when it is true.
func flag(set bool) *bool {
	if set {
		return &set
	}
	return nil
}
