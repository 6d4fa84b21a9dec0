package policy

import (
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

const maxWords = 1 << 16

// SplitCommand splits a command line into words as a POSIX shell would, but
// expands nothing: $, *, > and | are ordinary text. A line of more than
// 65,536 words is contract.ErrCommandInvalid.
func SplitCommand(line string) ([]string, error) {
	var (
		words  []string
		word   strings.Builder
		inWord bool
		quote  byte
	)
	for i := 0; i < len(line) && len(words) <= maxWords; i++ {
		c := line[i]
		switch {
		case quote != 0 && c == quote:
			quote = 0
		case c == '\\' && quote != '\'':
			if i++; i == len(line) {
				return nil, contract.ErrInvalidArgument.Errorf("the command ends in a backslash").Suggest("Double the backslash, or remove it.")
			}
			if quote == '"' && line[i] != '"' && line[i] != '\\' {
				word.WriteByte('\\')
			}
			word.WriteByte(line[i])
			inWord = true
		case quote != 0:
			word.WriteByte(c)
		case c == '\'' || c == '"':
			quote, inWord = c, true
		case c == ' ' || c == '\t' || c == '\r' || c == '\n':
			if inWord {
				words = append(words, word.String())
				word.Reset()
			}
			inWord = false
		default:
			word.WriteByte(c)
			inWord = true
		}
	}
	if quote != 0 {
		return nil, contract.ErrInvalidArgument.Errorf("the command has an unclosed %c quote", quote).Suggest("Close the quote, or put a backslash before it.")
	}
	if inWord {
		words = append(words, word.String())
	}
	if len(words) > maxWords {
		return nil, contract.ErrCommandInvalid.Errorf("the command has more than %d words", maxWords)
	}
	return words, nil
}
