package policy

import (
	"errors"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	anyArguments = "..."
	maxEllipses  = 3
)

// Program is an executable, as command patterns see it.
type Program struct {
	// Names is every name that it goes by. A deny pattern may match any.
	Names []string
	// Trusted holds the names that mean this very file and no other. An allow
	// pattern must match one, so allowing "git" does not admit ./git.
	Trusted []string
}

// CheckCommand applies deny_commands and allow_commands. It returns the indexes
// of the arguments that an allow pattern's {path} matched, which the caller must
// put through the path rules.
func (r *Rule) CheckCommand(program Program, args []string) (pathArgs []int, err error) {
	if len(r.Params.DenyCommands)+len(r.Params.AllowCommands) == 0 {
		return nil, nil
	}
	expanded := expandFlags(args)
	for _, pattern := range r.Params.DenyCommands {
		words, _ := splitPattern(pattern)
		// The arguments have their flags apart, so "rm -rf" as it stands would never match.
		words = append(words[:1:1], expandFlags(words[1:])...)
		if _, ok := matchCommand(words, program.Names, expanded); ok {
			return nil, contract.ErrCommandNotAllowed.Errorf("the command %q matches a deny_commands pattern", program.Names[0])
		}
	}
	for _, pattern := range r.Params.AllowCommands {
		words, _ := splitPattern(pattern)
		// Only a pattern that spells out a directory, or admits everything, may match a path.
		names := slices.DeleteFunc(slices.Clone(program.Trusted), func(name string) bool {
			return strings.Contains(name, "/") && !strings.Contains(words[0], "/") && words[0] != "*"
		})
		// Grouped flags could hide which argument is the path.
		if paths, ok := matchCommand(words, names, expanded); ok && (len(paths) == 0 || len(expanded) == len(args)) {
			return paths, nil
		}
	}
	if len(r.Params.AllowCommands) > 0 {
		return nil, contract.ErrCommandNotAllowed.Errorf("the command %q, with these arguments, matches no allow_commands pattern", program.Names[0])
	}
	return nil, nil
}

func splitPattern(pattern string) ([]string, error) {
	words, err := SplitCommand(pattern)
	if err != nil {
		return nil, errors.New(contract.AsError(err).Message)
	}
	if len(words) == 0 {
		return nil, errors.New("a command pattern cannot be blank")
	}
	if len(slices.DeleteFunc(slices.Clone(words), func(w string) bool { return w != anyArguments })) > maxEllipses {
		return nil, errors.New(`a command pattern may hold "..." three times at most`)
	}
	return words, nil
}

// expandFlags turns -xz into -x -z.
func expandFlags(args []string) []string {
	var expanded []string
	for _, arg := range args {
		letters, isFlag := strings.CutPrefix(arg, "-")
		if !isFlag || len(letters) < 2 || !only(letters, asciiLetters) {
			expanded = append(expanded, arg)
			continue
		}
		for _, letter := range letters {
			expanded = append(expanded, "-"+string(letter))
		}
	}
	return expanded
}

func matchCommand(words, names, args []string) (pathArgs []int, ok bool) {
	if !slices.ContainsFunc(names, func(name string) bool { return Glob(words[0], name) }) {
		return nil, false
	}
	if words = words[1:]; len(words) == 0 {
		return nil, true
	}
	// As in Glob, only the last ellipsis gives back.
	w, a, lastWord, lastArg, lastPaths := 0, 0, -1, 0, 0
	for {
		switch {
		case w < len(words) && words[w] == anyArguments:
			w++
			lastWord, lastArg, lastPaths = w, a, len(pathArgs)
		case a == len(args):
			return pathArgs, w == len(words)
		case w < len(words) && matchArgument(words[w], args[a]):
			if words[w] == "{path}" {
				pathArgs = append(pathArgs, a)
			}
			w, a = w+1, a+1
		case lastWord < 0:
			return nil, false
		default:
			lastArg++
			w, a, pathArgs = lastWord, lastArg, pathArgs[:lastPaths]
		}
	}
}

const (
	digits       = "0123456789"
	lowerLetters = "abcdefghijklmnopqrstuvwxyz"
	asciiLetters = lowerLetters + "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	nameChars    = asciiLetters + digits + "_"
)

func only(text, alphabet string) bool { return strings.Trim(text, alphabet) == "" }

func matchArgument(word, arg string) bool {
	switch {
	case word == "{int}":
		return arg != "" && len(arg) <= 9 && only(arg, digits)
	case word == "{word}":
		return arg != "" && only(arg[:1], nameChars) && only(arg, nameChars+".@:+=,-")
	case word == "{path}":
		return arg != "" && arg[0] != '-'
	case !isGlob(word):
		return word == arg
	}
	for _, risky := range []string{"/", ".."} {
		if strings.Contains(arg, risky) && !strings.Contains(word, risky) {
			return false
		}
	}
	return (word[0] == '-' || !strings.HasPrefix(arg, "-")) && Glob(word, arg)
}
