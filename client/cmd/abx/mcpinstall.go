package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/tailscale/hujson"

	"github.com/agent-sandbox-go/abx/client/internal/wholefile"
	"github.com/agent-sandbox-go/abx/contract"
)

const mcpEntryName = "agent-sandbox"

// editor is where a program keeps its MCP servers.
type editor struct {
	dir       func() (string, error)
	file, key string
}

var editors = map[string]editor{
	"cursor": {os.UserHomeDir, ".cursor/mcp.json", "mcpServers"},
	"claude": {os.UserConfigDir, "Claude/claude_desktop_config.json", "mcpServers"},
	"vscode": {os.Getwd, ".vscode/mcp.json", "servers"},
}

func (a *app) mcpInstallCommand() *cobra.Command {
	var target, file string
	command := &cobra.Command{
		Use:   "install --target cursor|claude|vscode",
		Short: "Add the MCP server to an editor's configuration",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			e, known := editors[strings.ToLower(target)]
			if !known {
				return usageError(command, fmt.Errorf("the target %q is not cursor, claude or vscode", target))
			}
			dir, err := e.dir()
			if err != nil {
				return err
			}
			program, err := os.Executable()
			if err != nil {
				return err
			}
			path := cmp.Or(file, filepath.Join(dir, e.file))
			if err := installMCP(path, e.key, program); err != nil {
				return contract.ErrConfig.Errorf("%s: %w", path, err).Suggest("The file is as it was. Correct it, and run this again.")
			}
			return a.show(map[string]string{"file": path}, row(path))
		},
	}
	command.Flags().StringVar(&target, "target", "", "cursor, claude (the desktop app) or vscode (this workspace)")
	command.Flags().StringVar(&file, "file", "", "the configuration file, if it is not in the usual place")
	_ = command.MarkFlagRequired("target")
	return command
}

// installMCP patches the file's text, so that its comments, order and other settings stay.
func installMCP(path, key, program string) error {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	fresh := len(bytes.TrimSpace(text)) == 0
	if fresh {
		text = []byte("{}")
	}
	document, err := hujson.Parse(text)
	if err != nil {
		return err
	}

	var patches []string
	add := func(pointer, value string) {
		patches = append(patches, fmt.Sprintf(`{"op": "add", "path": %q, "value": %s}`, pointer, value))
	}
	entry := "/" + key + "/" + mcpEntryName
	for _, pointer := range []string{"/" + key, entry} {
		if document.Find(pointer) == nil {
			add(pointer, "{}")
		}
	}
	quoted, _ := json.Marshal(program) // text always marshals
	add(entry+"/command", string(quoted))
	// Arguments and variables that the user added stay.
	if document.Find(entry+"/args") == nil {
		add(entry+"/args", `["mcp", "start"]`)
	}
	if err := document.Patch([]byte("[" + strings.Join(patches, ",") + "]")); err != nil {
		return err
	}
	if fresh {
		document.Format()
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return wholefile.Write(path, bytes.NewReader(document.Pack()), mode)
}
