package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/spf13/viper"
)

func parse(format string, data []byte) (*viper.Viper, error) {
	values := viper.New()
	values.SetConfigType(format)
	return values, values.ReadConfig(bytes.NewReader(data))
}

// failingLine finds the line of an error for which the parser names none: the first line up
// to which the file fails in the same way.
func failingLine(format string, data []byte, failure error) int {
	lines := slices.Collect(bytes.Lines(data))
	return 1 + sort.Search(len(lines)-1, func(last int) bool {
		_, err := parse(format, bytes.Join(lines[:last+1], nil))
		return err != nil && err.Error() == failure.Error()
	})
}

func parseDotenv(data []byte) (*viper.Viper, error) {
	data = bytes.ReplaceAll(data, []byte("$"), []byte(hiddenDollar))
	values, err := parse("env", data)
	if err != nil {
		// The parser's own message quotes the line, which may hold a secret.
		return nil, fmt.Errorf("line %d is not VARIABLE=value, or has an unclosed quote; a comment starts with #", failingLine("env", data, err))
	}
	return values, nil
}

func parseTOML(data []byte) (*viper.Viper, error) {
	values, err := parse("toml", data)
	if err == nil {
		if values.GetInt("version") > formatVersion {
			return values, errors.New("a later release of abx wrote this file; upgrade abx")
		}
		return values, nil
	}
	var line int
	if located, ok := errors.AsType[interface {
		error
		Position() (row, column int)
	}](err); ok {
		line, _ = located.Position()
	} else {
		line = failingLine("toml", data, err)
	}
	_, problem, _ := strings.Cut(err.Error(), "toml: ")
	lines := strings.Split(string(data), "\n")
	return nil, fmt.Errorf("line %d: %s; %s", line, problem, tomlCure(problem, lines[min(max(line, 1), len(lines))-1]))
}

// tomlCure says how to mend a line that the parser refused.
func tomlCure(problem, line string) string {
	if strings.Contains(problem, "already") {
		return "give each section and each key once"
	}
	for _, slip := range []struct{ pattern, cure string }{
		{`[“”‘’„]`, "type straight quotes in place of the curly ones"},
		{`\r[^\n]`, "save the file with LF or CRLF at the ends of its lines"},
		{`\x{a0}`, "type a plain space in place of the no-break one"},
		{"^```", "remove the ``` lines"},
		{`^\s*(//|;)`, "a comment starts with #"},
		{`^\s*\[`, "write a section as [providers.docker], on a line of its own"},
		{`^[^=]*$`, `write KEY = "VALUE", with an equals sign`},
		{`=\s*"[^"]*\\`, `put a path with backslashes in single quotes, as in 'C:\abx'`},
		{`=\s*(True|False|TRUE|FALSE)\b`, "write true or false in lower case"},
	} {
		if regexp.MustCompile(slip.pattern).MatchString(line) {
			return slip.cure
		}
	}
	return `put text between two double quotes, as in KEY = "VALUE"`
}
