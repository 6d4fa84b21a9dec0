package agent

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/driver"
)

const settingPrefix = "ABX_AGENTS_"

type settings struct {
	stateDir, responsesWorkspace string
	runtimes                     *driver.Runtimes
	runner                       driver.Runner

	maxTurns, maxFileBytes, maxArtifactBytes, maxVaults, maxEvents int

	persist, traces, allowPrivate, allowHTTP, lockDefinitions bool
}

func readSettings(getenv func(string) string) (s settings, err error) {
	text := func(name string) string { return strings.TrimSpace(getenv(settingPrefix + name)) }
	refuse := func(name, format string, args ...any) {
		if err == nil {
			err = contract.ErrConfig.Errorf(settingPrefix+name+": "+format, args...)
		}
	}
	count := func(name string, usual int) int {
		n, problem := strconv.ParseInt(cmp.Or(text(name), strconv.Itoa(usual)), 10, 32)
		if problem != nil || n < 1 {
			refuse(name, "%q is not a whole number from 1 to 2147483647", text(name))
		}
		return int(n)
	}
	flag := func(name string, usual bool) bool {
		switch strings.ToLower(text(name)) {
		case "1", "true", "yes", "on":
			return true
		case "0", "false", "no", "off":
			return false
		case "":
		default:
			refuse(name, "%q is neither 1 nor 0", text(name))
		}
		return usual
	}
	home, _ := os.UserHomeDir()
	home = cmp.Or(home, account.Own().Home)
	s = settings{
		stateDir: cmp.Or(text("STATE_DIR"), "~/.agent-sandbox/agents"), responsesWorkspace: text("RESPONSES_WORKSPACE"),
		runner: driver.Runner{
			Passthrough: strings.FieldsFunc(text("PASSTHROUGH_ENV"), func(r rune) bool { return r == ',' || r == ' ' }),
			TurnTimeout: time.Duration(count("TURN_TIMEOUT", 1800)) * time.Second,
			IdleTimeout: time.Duration(count("IDLE_TIMEOUT", 300)) * time.Second,
		},
		maxTurns: count("MAX_CONCURRENT_TURNS", 4), maxVaults: count("MAX_VAULTS", 100), maxEvents: count("MAX_EVENTS", 20_000),
		maxFileBytes: count("MAX_FILE_BYTES", 10<<20), maxArtifactBytes: count("MAX_ARTIFACT_BYTES", 10<<20),
		persist: flag("PERSIST", true), traces: flag("TRACES", false), lockDefinitions: flag("LOCK_DEFINITIONS", false),
		allowPrivate: flag("ALLOW_PRIVATE_URLS", false), allowHTTP: flag("WEBHOOK_ALLOW_HTTP", false),
	}
	if rest, inHome := strings.CutPrefix(s.stateDir, "~/"); inHome {
		s.stateDir = filepath.Join(home, rest)
	}
	var problem error
	config := []byte(text("CONFIG"))
	if len(config) > 0 && config[0] != '{' {
		config, problem = os.ReadFile(string(config))
	}
	if problem == nil {
		s.runtimes, problem = driver.ParseRuntimes(config, text("DEFAULT"))
	}
	if problem != nil {
		refuse("CONFIG or "+settingPrefix+"DEFAULT", "%v", problem)
	}
	return s, err
}
