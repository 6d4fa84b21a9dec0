package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/agent-sandbox-go/abx/contract"
)

// strongKeyBytes is the length from which a key is unlikely to be a name, or to be guessed.
const strongKeyBytes = 16

// serveKeys returns the API keys of the environment and, if one is named, of a file.
func serveKeys(file string) ([]string, error) {
	found, err := parseKeys(serveKeysVariable, os.Getenv(serveKeysVariable))
	if err != nil {
		return nil, err
	}
	if file != "" {
		fromFile, err := readKeysFile(file)
		if err != nil {
			return nil, err
		}
		if found = append(found, fromFile...); len(found) == 0 {
			return nil, contract.ErrConfig.Errorf("%s holds no key", file).Suggest("Put one on each line.")
		}
	}
	var keys []string
	for _, key := range found {
		keys = append(keys, key.text)
	}
	return keys, nil
}

type keyOnLine struct {
	text string
	line int
}

// readKeysFile refuses what looks like a label, which as a key would admit whoever guessed it.
func readKeysFile(file string) ([]keyOnLine, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, contract.ErrConfig.Errorf("--keys-file: %w", err)
	}
	keys, err := parseKeys(file, string(data))
	if err != nil {
		return nil, err
	}
	var (
		assignment = regexp.MustCompile(`^[A-Za-z_][\w.-]*=[^=]`)
		heading    = regexp.MustCompile(`^\[.*\]$|[:=]$|^[-=*_]+$|^(//|;)|^[\w.+-]+@[\w-]+\.[a-z.]+$`)
		padded     = regexp.MustCompile(`^[\w+/-]{11,}==?$`) // base64
		word       = regexp.MustCompile(`^[A-Za-z]{1,15}$`)
		words      = regexp.MustCompile(`^[A-Za-z][a-z]{0,14}([-_.][A-Za-z][a-z]{0,14})*[-_.]?\d{0,4}$`)
		shortWords = regexp.MustCompile(`^[A-Za-z]+\d{0,4}([-_.]([A-Za-z]+\d{0,4}|\d{1,4}))+$`) // such as CI-BOT or ann_2024_dev
	)
	// Among keys such as "team-a", one more is no label. Beside a random key, it is.
	hasRandomKey := slices.ContainsFunc(keys, func(key keyOnLine) bool { return len(key.text) >= strongKeyBytes && !words.MatchString(key.text) })
	for _, key := range keys {
		isPadded := padded.MatchString(key.text) && len(key.text)%4 == 0
		isWords := len(key.text) < 2*strongKeyBytes && words.MatchString(key.text) ||
			len(key.text) < strongKeyBytes && shortWords.MatchString(key.text)
		switch {
		case assignment.MatchString(key.text):
			return nil, contract.ErrConfig.Errorf("%s, line %d: this is NAME=VALUE, and not a key", file, key.line).
				Suggest("Write only the key, and put its name after ` #`.")
		case heading.MatchString(key.text) && !isPadded, word.MatchString(key.text), hasRandomKey && isWords:
			return nil, contract.ErrConfig.Errorf("%s, line %d: this looks like a name, and as a key it would admit whoever guessed it", file, key.line).
				Suggest("Put # before a name. Make a key long and random, as `openssl rand -hex 20` does.")
		}
	}
	return keys, nil
}

// parseKeys takes keys as they are pasted: in quotes, or as the line that sets their variable.
// It refuses any other word beside a key. Its errors never repeat the text.
func parseKeys(source, text string) (keys []keyOnLine, err error) {
	setsVariable := regexp.MustCompile(`^ *(export +)?(` + serveKeysVariable + `|(ABX_)?E2B_API_KEY)=`)
	text = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n", "\t", " ").Replace(text)
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(" "+line, " #")
		for key := range strings.SplitSeq(setsVariable.ReplaceAllString(line, ""), ",") {
			key = strings.Trim(strings.TrimSpace(key), "\"'`")
			if strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > unicode.MaxASCII }) {
				return nil, contract.ErrConfig.Errorf("%s, line %d: a key holds a space, or is not ASCII text", source, i+1).
					Suggest("Put a comma or a line break between keys, and ` #` before a remark. Save a file as UTF-8.")
			}
			if key != "" {
				keys = append(keys, keyOnLine{key, i + 1})
			}
		}
	}
	return keys, nil
}
