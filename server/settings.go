package server

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/app"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

const systemPolicyFile = "/etc/agent-sandbox/server-policy.json"

// The keys of the settings. One that is also a flag has the flag's name.
const (
	hostKey          = "host"
	portKey          = "port"
	ptyPortKey       = "pty-port"
	envdPortKey      = "envd-port"
	codePortKey      = "interpreter-port"
	policyKey        = "policy"
	presetKey        = "preset"
	baseDirKey       = "base-dir"
	commandsKey      = "commands"
	tokenKey         = "token"
	groupsKey        = "enabled-groups"
	inlinePolicyKey  = "inline-policy"
	policyFileKey    = "policy-file"
	maxUploadSizeKey = "max-upload-size"
	browserKey       = "browser"
	envBaseDirKey    = "environment-base-dir"
)

var settingVariables = map[string]string{
	tokenKey:         "ABX_SERVER_TOKEN",
	envBaseDirKey:    "ABX_SERVER_BASE_DIR",
	groupsKey:        "ABX_SERVER_ENABLED_GROUPS",
	inlinePolicyKey:  "ABX_SERVER_POLICY",
	policyFileKey:    "ABX_SERVER_POLICY_FILE",
	commandsKey:      control.CommandsEnv,
	browserKey:       "ABX_SERVER_BROWSER",
	envdPortKey:      "ABX_SERVER_ENVD_PORT",
	codePortKey:      "ABX_SERVER_INTERPRETER_PORT",
	ptyPortKey:       "ABX_PTY_PORT",
	maxUploadSizeKey: "ABX_MAX_UPLOAD_SIZE",
}

// settings are the environment, and under Main the flags.
type settings struct {
	flags *pflag.FlagSet
}

func newSettings() settings { return settings{flags: &pflag.FlagSet{}} }

// lookUp prefers a flag that was given, then a variable that is not empty, and then the flag's default.
func (s settings) lookUp(key string) (value string, isSet bool) {
	flag := s.flags.Lookup(key)
	if flag != nil && flag.Changed {
		return flag.Value.String(), true
	}
	if value = os.Getenv(settingVariables[key]); value == "" && flag != nil {
		return flag.DefValue, false
	}
	return value, value != ""
}

func (s settings) isSet(key string) bool {
	_, isSet := s.lookUp(key)
	return isSet
}

// text trims a value, since one from a file of variables often ends in a carriage return.
func (s settings) text(key string) string {
	value, _ := s.lookUp(key)
	return strings.TrimSpace(value)
}

// integer returns usual for a value that is not an integer.
func (s settings) integer(key string, usual int64) int64 {
	if n, err := strconv.ParseInt(s.text(key), 10, 64); err == nil {
		return n
	}
	return usual
}

// maxUploadSize returns 0 for the default. A value with a number in it was meant as a limit,
// so it is obeyed or refused. The policy's reader of sizes knows the units.
func (s settings) maxUploadSize() (int64, error) {
	text := s.text(maxUploadSizeKey)
	if n, err := strconv.ParseInt(text, 10, 64); err == nil || !strings.ContainsAny(text, "0123456789") {
		return n, nil
	}
	document, err := policy.Parse(fmt.Appendf(nil, `{"defaults": {"limits": {%q: %q}}}`, limits.MaxBytes, text))
	if err != nil {
		return 0, contract.ErrConfig.Errorf("%s is %q, which is no size", settingVariables[maxUploadSizeKey], text).
			Suggest("Write one like 1048576, 500KB or 1.5GiB.")
	}
	compiled, err := policy.Compile(document, policy.Options{})
	if err != nil {
		return 0, err
	}
	return int64(compiled.Rule(contract.EndpointUpload).Limits[string(limits.MaxBytes)]), nil
}

func (s *Server) config(from settings) (config app.Config, err error) {
	config = app.Config{
		PolicyOptions: policy.Options{
			Preset: cmp.Or(from.text(presetKey), s.options.Preset), Groups: s.options.Groups,
			EnabledGroups: strings.FieldsFunc(from.text(groupsKey), func(r rune) bool { return r == ',' || r == ' ' }),
			Token:         cmp.Or(strings.TrimSpace(s.options.Token), from.text(tokenKey)), Getenv: os.Getenv,
		},
		Audit: s.options.Audit, Commands: &s.commands, PythonCommands: from.text(commandsKey), Browser: from.text(browserKey),
	}
	if config.MaxUploadSize, err = from.maxUploadSize(); err != nil {
		return config, err
	}
	if config.Audit == nil {
		config.Audit = os.Stderr
	}
	if base := cmp.Or(from.text(baseDirKey), s.options.BaseDir, from.text(envBaseDirKey)); base != "" {
		if config.BaseDir, err = filepath.Abs(base); err != nil {
			return config, err
		}
	}
	config.Policy, err = s.loadPolicy(from, config.PolicyOptions.Preset != "")
	if err == nil && s.launch != nil {
		err = s.obeyLaunch(&config)
	}
	if err == nil && (config.Policy != nil || config.PythonCommands != "") {
		config.PolicyOptions.Homes = homes(config)
	}
	return config, err
}

// homes returns what ~ can mean to this server's callers.
func homes(config app.Config) []string {
	found := []string{config.ExtraEnv["HOME"], os.Getenv("HOME")}
	// An unknown user has no home, and is refused when a command is to run as them.
	if user, err := account.Lookup(config.User); err == nil {
		found = append(found, user.Home)
	}
	return found
}

// loadPolicy uses the first source that is present. Sources are never merged.
func (s *Server) loadPolicy(from settings, hasPreset bool) (*policy.Document, error) {
	switch {
	case from.text(policyKey) != "":
		return readPolicy(from.text(policyKey))
	case s.policy != nil || hasPreset:
		return s.policy, nil
	case from.text(inlinePolicyKey) != "":
		return parsePolicy(settingVariables[inlinePolicyKey], []byte(from.text(inlinePolicyKey)))
	case from.text(policyFileKey) != "":
		return readPolicy(from.text(policyFileKey))
	}
	if _, err := os.Lstat(systemPolicyFile); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return readPolicy(systemPolicyFile)
}

func readPolicy(path string) (*policy.Document, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, contract.ErrPolicyInvalid.Errorf("cannot read the policy: %w", err).Suggest("Check the file's path and permissions.")
	}
	if len(bytes.TrimSpace(data)) == 0 {
		// A failed export leaves such a file, which would turn everything on.
		return nil, contract.ErrPolicyInvalid.Errorf("%s is empty", path).Suggest("Restore the policy, or write {} for one with no rules.")
	}
	return parsePolicy(path, data)
}

func parsePolicy(source string, data []byte) (*policy.Document, error) {
	document, err := policy.Parse(data)
	if err != nil {
		return nil, contract.ErrPolicyInvalid.Errorf("%s: %w", source, err)
	}
	return document, nil
}
