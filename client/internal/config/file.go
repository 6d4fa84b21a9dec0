package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/viper"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	dotenvName   = ".env"
	tomlName     = "config.toml"
	maxFileBytes = 1 << 20
	// formatVersion is the newest config.toml that this release reads. A file without a version is version 1.
	formatVersion = 1
	// hiddenDollar stands for $ while a .env file is parsed. The parser would
	// expand it, and a cloned file could then send any variable anywhere.
	hiddenDollar = "\ue000"
)

// file is one parsed file. The zero value is an empty one.
type file struct {
	path   string
	values *viper.Viper
	text   string
}

// keys lists the file's keys in lower case, each after its section and a dot.
func (f file) keys() []string {
	if f.values == nil {
		return nil
	}
	return slices.Sorted(slices.Values(f.values.AllKeys()))
}

// lineOf returns the line of a key of [file.keys], or 1 if it cannot tell. The parser keeps no positions.
func (f file) lineOf(key string) int {
	bare := strings.NewReplacer(" ", "", "\t", "", "\r", "", `"`, "", "'", "", "[", "", "]", "")
	section := ""
	for i, line := range strings.Split(strings.ToLower(f.text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		name, _, assigns := strings.Cut(line, "=")
		if name = bare.Replace(name); !assigns && strings.Contains(line, "[") {
			if section = name + "."; name == key {
				return i + 1
			}
		} else if assigns && strings.HasPrefix(key+".", section+name+".") {
			return i + 1
		}
	}
	return 1
}

func (f file) get(key string) string {
	if f.values == nil || !f.values.IsSet(key) {
		return ""
	}
	if list, ok := f.values.Get(key).([]any); ok {
		items := make([]string, len(list))
		for i, item := range list {
			items[i] = fmt.Sprint(item)
		}
		return strings.Join(items, ",")
	}
	return strings.ReplaceAll(fmt.Sprint(f.values.Get(key)), hiddenDollar, "$")
}

func readDotenv(path string) (file, error) { return read(path, parseDotenv) }

func readTOML(path string) (file, error) { return read(path, parseTOML) }

func read(path string, parse func([]byte) (*viper.Viper, error)) (file, error) {
	data, err := readBounded(path)
	var values *viper.Viper
	if err == nil && len(data) > 0 {
		values, err = parse(data)
	}
	if err != nil {
		return file{path: path}, contract.ErrConfig.Errorf("%s: %w", path, err).Suggest("Correct the file, or remove it.")
	}
	return file{path, values, string(data)}, nil
}

// readBounded takes a missing file, or a directory (a Python environment is often named .env), as empty.
func readBounded(path string) ([]byte, error) {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, errors.New("the file is larger than 1 MiB")
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("the file is not UTF-8 text; save it as UTF-8")
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}
