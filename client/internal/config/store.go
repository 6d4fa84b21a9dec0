package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/wholefile"
	"github.com/agent-sandbox-go/abx/contract"
)

// Set stores a key in the home, or with an empty text removes it, and returns
// the file's path. It edits one line, so comments and other keys stay.
func (c *Config) Set(name, text string) (path string, err error) {
	key := keyNamed(name)
	if !key.Secret && key.Section == "" {
		if _, known := c.values[name]; known {
			return "", contract.ErrConfig.Errorf("%s cannot be stored", name).Suggest("Set the variable " + key.Variable + " instead.")
		}
		return "", contract.ErrConfig.Errorf("there is no key %q", name).Suggest("List the keys with `abx config list`. A provider's own are PROVIDER.KEY.")
	}
	if text, err = Normalize(Value{Key: key, Text: strings.TrimSpace(text), Layer: Override}); err != nil {
		return "", err
	}
	if strings.ContainsAny(text, "\r\n") || key.Secret && strings.Contains(text, "'") {
		return "", contract.ErrConfig.Errorf("the value of %s holds a line break or a quote", name).Suggest("Set the variable " + key.Variable + " instead.")
	}

	path, parse := c.general.path, parseTOML
	if key.Secret {
		path, parse = c.user.path, parseDotenv
	}
	data, err := readBounded(path)
	if err != nil {
		return "", contract.ErrConfig.Errorf("%s: %w", path, err)
	}
	lines := slices.Collect(strings.Lines(string(data)))
	if key.Secret {
		lines = setLine(lines, "", key.Variable, text, key.Variable+"='"+text+"'\n")
	} else {
		if len(lines) == 0 {
			lines = []string{fmt.Sprintf("version = %d\n", formatVersion)}
		}
		own := name[strings.IndexByte(name, '.')+1:]
		for _, place := range tomlPlaces(key) {
			if section := strings.TrimSuffix(strings.TrimSuffix(place, own), "."); section != key.Section {
				lines = setLine(lines, section, own, "", "")
			}
		}
		lines = setLine(lines, key.Section, own, text, own+" = "+strconv.Quote(text)+"\n")
	}
	edited := strings.Join(lines, "")
	if _, err := parse([]byte(edited)); err != nil {
		return "", contract.ErrConfig.Errorf("%s cannot be edited: %w", path, err).Suggest("Edit the file by hand.")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", contract.AsError(err)
	}
	return path, wholefile.Write(path, strings.NewReader(edited), 0o600)
}

// setLine removes name's lines from a section, and unless text is empty adds line to it.
func setLine(lines []string, section, name, text, line string) []string {
	var kept []string
	current, at := "", -1
	for _, l := range lines {
		trimmed := strings.TrimSpace(l)
		if header, ok := strings.CutPrefix(trimmed, "["); ok {
			header, _, _ = strings.Cut(header, "]")
			current = strings.ToLower(strings.ReplaceAll(strings.TrimSpace(header), `"`, ""))
		}
		assigned, _, _ := strings.Cut(strings.TrimPrefix(trimmed, "export "), "=")
		if current != section || !strings.EqualFold(strings.TrimSpace(assigned), name) {
			kept = append(kept, strings.TrimSuffix(l, "\n")+"\n")
		}
		if current == section && trimmed != "" {
			at = len(kept)
		}
	}
	switch {
	case text == "":
		return kept
	case at >= 0:
		return slices.Insert(kept, at, line)
	case section != "":
		kept = append(kept, "\n["+section+"]\n")
	}
	return append(kept, line)
}
