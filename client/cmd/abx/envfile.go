package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/agent-sandbox-go/abx/contract"
)

const maxEnvFileBytes = 8 << 20

// envFiles is the flag --env-file.
type envFiles []string

func (f *envFiles) addTo(command *cobra.Command) {
	command.Flags().StringArrayVar((*[]string)(f), "env-file", nil, "set the variables in this `file` of NAME=value lines; --env wins")
}

// addBeneath adds the files' variables that env lacks. A later file wins over an earlier one.
func (f envFiles) addBeneath(env map[string]string) error {
	all := map[string]string{}
	for _, path := range f {
		text, err := readEnvFile(path)
		if err != nil {
			return contract.AsError(err).Suggest("Give --env-file the path of a text file on this machine.")
		}
		vars, err := parseEnvFile(text, os.LookupEnv)
		if err != nil {
			return contract.ErrEnvInvalid.Errorf("%s: %w", path, err).Suggest("Write each variable as NAME=value, on a line of its own. A comment starts with #.")
		}
		maps.Copy(all, vars)
	}
	maps.Copy(all, env)
	maps.Copy(env, all)
	return nil
}

func readEnvFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxEnvFileBytes+1))
	if len(content) > maxEnvFileBytes {
		return "", contract.ErrEnvInvalid.Errorf("%s is larger than %d MiB", path, maxEnvFileBytes>>20)
	}
	return string(content), err
}

var (
	envLineStart = regexp.MustCompile(`^(?:export[ \t]+)?([A-Za-z_][A-Za-z0-9_.-]*)[ \t]*(=|\n|$)`)
	// quotedValue may span lines. Only a comment can follow it.
	quotedValue   = regexp.MustCompile(`^(?s:'([^']*)'|"((?:[^"\\]|\\.)*)")[ \t\x{a0}]*(?:#[^\n]*)?(?:\n|$)`)
	trailingNote  = regexp.MustCompile(`[ \t]#.*`)
	doubleQuoting = strings.NewReplacer(`\n`, "\n", `\"`, `"`, `\\`, `\`, `\$`, `$`)
)

// parseEnvFile reads what Docker Compose and the dotenv libraries agree on. Unlike them it expands
// nothing, so that a cloned file cannot copy this machine's secrets into a sandbox unseen, and
// unlike gotenv it keeps a # inside a word. An error never quotes a line, which may hold a secret.
func parseEnvFile(text string, lookup func(string) (string, bool)) (map[string]string, error) {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return nil, errors.New("the file is not UTF-8 text; save it as UTF-8")
	}
	vars := map[string]string{}
	for rest := strings.TrimSpace(text); rest != ""; rest = strings.TrimSpace(rest) {
		start := rest
		fail := func(problem string) (map[string]string, error) {
			before := text[:strings.LastIndex(text, start)]
			return nil, fmt.Errorf("line %d %s", 1+strings.Count(before, "\n"), problem)
		}
		if rest[0] == '#' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		found := envLineStart.FindStringSubmatch(rest)
		if found == nil {
			return fail("is not NAME=value")
		}
		name := found[1]
		rest = rest[len(found[0]):]
		if found[2] != "=" {
			value, set := lookup(name)
			if !set {
				return fail("has no =, and names no variable of yours to pass on")
			}
			vars[name] = value
			continue
		}
		switch value := strings.TrimLeft(rest, " \t"); {
		case strings.HasPrefix(value, "“") || strings.HasPrefix(value, "‘"):
			return fail("has curly quotes; type straight ones")
		case strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'"):
			quoted := quotedValue.FindStringSubmatch(value)
			if quoted == nil {
				return fail("has an unclosed quote, or text after the closing one")
			}
			vars[name], rest = quoted[1]+doubleQuoting.Replace(quoted[2]), value[len(quoted[0]):]
		default:
			value, rest, _ = strings.Cut(rest, "\n")
			vars[name] = strings.TrimSpace(trailingNote.ReplaceAllString(value, ""))
		}
	}
	return vars, nil
}
