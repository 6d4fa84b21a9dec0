package main

import (
	"os"
	"strings"
	"unicode"

	"github.com/agent-sandbox-go/abx/contract"
)

// serveKeys returns the API keys of the environment and, if one is named, of a file.
func serveKeys(file string) ([]string, error) {
	keys, err := parseKeys(serveKeysVariable, os.Getenv(serveKeysVariable))
	if err != nil || file == "" {
		return keys, err
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, contract.ErrConfig.Errorf("--keys-file: %w", err)
	}
	more, err := parseKeys(file, string(data))
	if err == nil && len(keys)+len(more) == 0 {
		err = contract.ErrConfig.Errorf("%s holds no key", file).Suggest("Put one on each line.")
	}
	return append(keys, more...), err
}

// parseKeys refuses words beside a key, since a label that was taken for a key would admit whoever guessed it.
func parseKeys(source, text string) (keys []string, err error) {
	text = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n", "\t", " ").Replace(text)
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(" "+line, " #")
		for key := range strings.SplitSeq(line, ",") {
			if key = strings.TrimSpace(key); strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > unicode.MaxASCII }) {
				return nil, contract.ErrConfig.Errorf("%s, line %d: a key holds a space, or is not ASCII text", source, i+1).
					Suggest("Put a comma or a line break between keys, and ` #` before a remark. Save a file as UTF-8.")
			} else if key != "" {
				keys = append(keys, key)
			}
		}
	}
	return keys, nil
}
