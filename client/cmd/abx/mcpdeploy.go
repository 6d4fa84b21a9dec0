package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/internal/wholefile"
	"github.com/agent-sandbox-go/abx/contract"
)

const mcpDockerfile = `# The base supplies the certificates of the public authorities.
ARG BASE=alpine:3
FROM ${BASE}
COPY abx /usr/local/bin/abx
ENV ABX_HOME=/tmp/abx
USER 65534:65534
EXPOSE 9000
CMD %s
`

const mcpReadme = `# %[1]s

An MCP server that gives agents sandboxes. Nothing has been deployed yet.

    docker build -t %[1]s .
    docker run -d --env-file mcp.env -p 127.0.0.1:9000:9000 %[1]s

On Function Compute, or another host of containers:

1. Push the image, and make a service of it that listens on port 9000. Its health check is GET /health.
2. Give it the variables in mcp.env. They are secrets, and are not in the image.
3. Put HTTPS in front of it, and let the Authorization header through.
4. Run one instance, or keep each Mcp-Session-Id on one: sessions are in memory.
5. Put its address into client.json, and add that entry to your editor's MCP settings.
`

// mcpCloudSettings has the settings that each cloud needs, its key first.
var mcpCloudSettings = map[string][]string{
	"e2b":              {contract.ConfigE2BAPIKey, contract.ConfigE2BBaseURL, contract.ConfigE2BDomain, "e2b.sandbox_url"},
	"alicloud-express": {contract.ConfigSandboxAPIKey, contract.ConfigRegion, contract.ConfigSandboxBaseURL, contract.ConfigSandboxDomain},
}

type mcpDeployFlags struct {
	dir, name, tokenFile, program string
	generateToken, force          bool
}

func (a *app) mcpDeployCommand() *cobra.Command {
	var f mcpDeployFlags
	command := &cobra.Command{
		Use: "deploy [-- FLAGS OF START]", Short: "Write the files that run the MCP server on a host of containers",
		Example: "  abx mcp deploy --provider e2b --generate-token --output-dir mcp -- --template base --no-network",
	}
	flags := command.Flags()
	flags.StringVar(&f.dir, "output-dir", "mcp-deploy", "the `directory` to write")
	flags.StringVar(&f.name, "name", "abx-mcp", "the name of the image, and of the entry for editors")
	flags.BoolVar(&f.generateToken, "generate-token", false, "make a new token for its clients")
	flags.StringVar(&f.tokenFile, "auth-token-file", "", "take the token from this `file` (default $ABX_MCP_AUTH_TOKEN)")
	flags.StringVar(&f.program, "program", "", "the `file` of an abx for the host's Linux (default this one)")
	flags.BoolVar(&f.force, "force", false, "replace files that exist")
	flags.StringP("region", "r", "", "the Alibaba Cloud region of its sandboxes")
	command.MarkFlagsMutuallyExclusive("generate-token", "auth-token-file")
	return a.configured(command, func(command *cobra.Command, startFlags []string) error {
		if err := cmp.Or(catalog.CheckName(f.name), a.checkMCPStartFlags(startFlags)); err != nil {
			return usageError(command, errors.New(contract.AsError(err).Message))
		}
		return a.writeMCPDeployment(f, startFlags)
	})
}

// checkMCPStartFlags refuses what would fail on the host, or would put a secret into the image.
func (a *app) checkMCPStartFlags(args []string) error {
	start := a.mcpStartCommand()
	if err := start.ParseFlags(args); err != nil {
		return err
	}
	for _, name := range []string{"http", "host", "port", "background", "auth-token", "policy", "env-file", "mount", "secret"} {
		if start.Flags().Changed(name) {
			return fmt.Errorf("--%s cannot be part of a deployment", name)
		}
	}
	// On the host, the warning about an empty rule would reach nobody.
	var network client.Network
	network.Allow, _ = start.Flags().GetStringSlice("allow") // both flags exist
	network.Deny, _ = start.Flags().GetStringSlice("deny")
	return cmp.Or(refuseEmptyRules(start, network), start.ValidateFlagGroups(), start.ValidateArgs(start.Flags().Args()))
}

func (a *app) writeMCPDeployment(f mcpDeployFlags, startFlags []string) error {
	token, err := a.mcpDeployToken(f)
	if err != nil {
		return err
	}
	variables, err := a.mcpDeployVariables(token)
	if err != nil {
		return err
	}
	program, err := openLinuxProgram(f.program)
	if err != nil {
		return err
	}
	defer program.Close()
	type entry struct {
		URL     string            `json:"url"`
		Headers map[string]string `json:"headers"`
	}
	// Strings always encode.
	line, _ := json.Marshal(append([]string{"abx", "mcp", "start", "--http", "--host", "0.0.0.0", "--port", "9000"}, startFlags...))
	forEditors, _ := json.MarshalIndent(map[string]map[string]entry{"mcpServers": {
		f.name: {"https://YOUR-HOST/mcp", map[string]string{"Authorization": "Bearer " + token}},
	}}, "", "  ")
	files := map[string]struct {
		content io.Reader
		mode    os.FileMode
	}{
		"abx":           {program, 0o755},
		"Dockerfile":    {bytes.NewReader(fmt.Appendf(nil, mcpDockerfile, line)), 0o644},
		"README.md":     {bytes.NewReader(fmt.Appendf(nil, mcpReadme, strings.ToLower(f.name))), 0o644},
		".dockerignore": {strings.NewReader("*\n!abx\n"), 0o644},
		".gitignore":    {strings.NewReader("/abx\n/client.json\n/mcp.env\n"), 0o644},
		"mcp.env":       {strings.NewReader(variables), 0o600},
		"client.json":   {bytes.NewReader(append(forEditors, '\n')), 0o600},
	}
	var paths []string
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := filepath.Join(f.dir, name)
		if _, err := os.Lstat(path); err == nil && !f.force {
			return contract.ErrAlreadyExists.Errorf("%s exists already", path).Suggest("Choose another --output-dir, or add --force.")
		}
		paths = append(paths, path)
	}
	if err := os.MkdirAll(f.dir, 0o777); err != nil {
		return err
	}
	for _, path := range paths {
		file := files[filepath.Base(path)]
		if err := wholefile.Write(path, file.content, file.mode); err != nil {
			return err
		}
	}
	defer a.note("Nothing is deployed yet: %s has the steps. mcp.env and client.json hold secrets.", filepath.Join(f.dir, "README.md"))
	return a.show(paths, column(paths)...)
}

func (a *app) mcpDeployToken(f mcpDeployFlags) (string, error) {
	token := a.config.Get(contract.ConfigMCPAuthToken)
	if f.generateToken {
		token = rand.Text()
	} else if f.tokenFile != "" {
		file, err := os.Open(f.tokenFile)
		if err != nil {
			return "", err
		}
		defer file.Close()
		data, err := io.ReadAll(io.LimitReader(file, maxValueBytes))
		if err != nil {
			return "", err
		}
		token = strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	}
	if !regexp.MustCompile(`^[!-~]{1,1000}$`).MatchString(token) {
		return "", contract.ErrInvalidArgument.Errorf("a deployed server needs a token: one word of up to 1,000 ASCII characters").
			Suggest("Add --generate-token, or --auth-token-file.")
	}
	return token, nil
}

// mcpDeployVariables returns the lines of an env file: the token, and the settings of the one provider.
func (a *app) mcpDeployVariables(token string) (string, error) {
	name := a.config.Get(contract.ConfigProvider)
	keys, isCloud := mcpCloudSettings[name]
	if !isCloud {
		return "", contract.ErrFeatureNotSupported.Errorf("a deployed server takes its sandboxes from a service, and not from the %s provider", name).
			Suggest("Add --provider e2b, which is also for an `abx serve`, or --provider alicloud-express. On this machine, use `abx mcp start --background`.")
	}
	lines := "ABX_MCP_AUTH_TOKEN=" + token + "\n"
	if key := a.config.Value(keys[0]); key.Text == "" {
		a.note("warning: %s is not set: fill it in, in mcp.env", key.Key.Variable)
		lines += key.Key.Variable + "=\n"
	}
	lines += "ABX_PROVIDER=" + name + "\n"
	for _, key := range slices.Concat(keys, []string{contract.ConfigDefaultTemplate, contract.ConfigMCPAllowedOrigins}) {
		// A base URL in the environment turns off the derived domain, so that one is written too.
		if value := a.config.Value(key); strings.ContainsAny(value.Text, "\r\n") {
			return "", contract.ErrConfig.Errorf("%s holds a line break", value.Source())
		} else if value.Text != "" && value.Layer != config.Default {
			lines += value.Key.Variable + "=" + value.Text + "\n"
		}
	}
	return lines, nil
}

// openLinuxProgram opens path, or else this program, if it runs on any Linux image.
func openLinuxProgram(path string) (_ *os.File, err error) {
	if path == "" {
		if path, err = os.Executable(); err != nil {
			return nil, err
		}
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if program, err := elf.NewFile(file); err != nil || program.Section(".interp") != nil {
		file.Close()
		return nil, contract.ErrInvalidArgument.Errorf("%s is not a static program for Linux", path).
			Suggest("Give --program the abx of a release's Linux archive, or one that was built with GOOS=linux CGO_ENABLED=0.")
	}
	return file, nil
}
