package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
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
	return file{path, values}, nil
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

func parse(format string, data []byte) (*viper.Viper, error) {
	values := viper.New()
	values.SetConfigType(format)
	return values, values.ReadConfig(bytes.NewReader(data))
}

func parseDotenv(data []byte) (*viper.Viper, error) {
	values, err := parse("env", bytes.ReplaceAll(data, []byte("$"), []byte(hiddenDollar)))
	if err != nil {
		// The parser's own message quotes the line, which may hold a secret.
		return nil, errors.New("a line is not VARIABLE=value, or has an unclosed quote")
	}
	return values, nil
}

func parseTOML(data []byte) (*viper.Viper, error) {
	values, err := parse("toml", data)
	if located, ok := errors.AsType[interface {
		error
		Position() (row, column int)
	}](err); ok {
		line, _ := located.Position()
		return nil, fmt.Errorf("line %d: %w", line, located)
	}
	if err == nil && values.GetInt("version") > formatVersion {
		err = errors.New("a later release of abx wrote this file; upgrade abx")
	}
	return values, err
}
