package policy

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/agent-sandbox-go/abx/contract/typo"
)

// A mistyped entry of a list that refuses would match nothing, and nobody would notice. The
// readers in this file either repair an entry whose meaning is plain, or refuse it.

const curlyQuotes = "“”‘’„«»"

// entry reads an item of a list, without the spaces and the curly quotes around it.
func (v value) entry() string {
	text := strings.TrimFunc(v.text(), func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
	if v.node.Style == 0 && v.node.Line <= len(v.lines) && typo.JoinsItems(v.node.Value, v.lines[v.node.Line-1]) {
		v.fail("%q has taken in the next entry; indent every - of the list alike", text)
	}
	isCurly := func(r rune) bool { return strings.ContainsRune(curlyQuotes, r) }
	afterOpening := strings.TrimLeftFunc(text, isCurly)
	bare := strings.TrimRightFunc(afterOpening, isCurly)
	switch opens, closes := afterOpening != text, bare != afterOpening; {
	case opens && closes:
		return strings.TrimSpace(bare)
	case opens || strings.HasSuffix(text, "”"):
		v.fail("%q has a curly quote; type straight quotes around each entry", text)
	}
	return text
}

// homePrefixes are the ways to write the home directory at the start of a deny pattern.
var homePrefixes = []string{"~", "$HOME", "${HOME}"}

// underHome returns what follows the home directory in a pattern that starts there.
func underHome(pattern string) (rest string, ok bool) {
	first, rest, _ := strings.Cut(pattern, "/")
	return rest, slices.Contains(homePrefixes, first)
}

// withHomes adds, for each pattern that starts at the home directory, one for every home.
func withHomes(patterns, homes []string) []string {
	var added []string
	for _, pattern := range patterns {
		rest, ok := underHome(pattern)
		if !ok {
			continue
		}
		added = append(added, path.Join("/root", rest), path.Join("/home/*", rest))
		for _, home := range homes {
			if path.IsAbs(home) {
				literal := strings.NewReplacer("*", "[*]", "?", "[?]", "[", "[[]").Replace(home)
				added = append(added, path.Join(literal, rest))
			}
		}
	}
	return union(patterns, added)
}

var (
	unexpandedStart   = lazyRegexp(`^(~[\w.-]+/|~\.\w|～/|(\$\{?([A-Z_]+|(?i:home))\}?|%\w+%)(/|$)|\.\./)`)
	braceAlternatives = lazyRegexp(`\{[^{}]*,[^{}]*\}`)
	strayPunctuation  = lazyRegexp("^[\"'`]|[\"`,;]$")
	severalPaths      = lazyRegexp(`[,;][ \x{a0}]*(/|~/|\*\.|\*\*/|\.\w)|[ \x{a0}](-?/|-?~/|\.\w)|^[*./~]\S*[ \x{a0}]\*[.*]|["'][, ]+["']`)
	severalURLs       = lazyRegexp(`^'|[,;']$|[,;](https?:|\*)`)
)

// lazyRegexp compiles on first use, since most servers have no policy and should start sooner.
func lazyRegexp(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// deniedPath reads an entry of paths.deny.
func (v value) deniedPath() string {
	pattern := v.entry()
	_, atHome := underHome(pattern)
	switch {
	case !atHome && unexpandedStart().MatchString(pattern):
		v.fail("%q would match nothing, since only ~/ is expanded; write the path in full", pattern)
	case strings.Contains(strings.ReplaceAll(pattern, `[\]`, ""), `\`):
		v.fail(`%q has a backslash; a pattern is a glob with / between directories, such as conf/*.key, and [\] matches a backslash`, pattern)
	case strings.HasPrefix(pattern, "^") || strings.HasPrefix(pattern, ".*") && strings.HasSuffix(pattern, "$"):
		v.fail("%q looks like a regular expression; a pattern is a glob, such as *.key, and [^] matches a caret", pattern)
	case braceAlternatives().MatchString(pattern):
		v.fail("%q has alternatives in braces, which a glob lacks; give each an entry of its own", pattern)
	case strayPunctuation().MatchString(pattern) || strings.HasSuffix(pattern, "'") && strings.Count(pattern, "'") == 1:
		v.fail("%q has a stray quote or separator; remove it, or put it in [ ] if the name has it", pattern)
	case severalPaths().MatchString(pattern):
		v.fail("%q looks like several patterns; give each an entry of its own, or write a space or a comma of a name as [ ] or [,]", pattern)
	}
	return pattern
}

// paramEntry reads an item of the list that a param holds. An entry that allows is left
// as it is, since a mistake there only allows less.
func (v value) paramEntry(param string) string {
	if param == "allow_commands" {
		if _, err := splitPattern(v.text()); err != nil {
			v.fail("%v", err)
		}
	}
	if !slices.Contains(unitedParams, param) {
		return v.text()
	}
	entry := v.entry()
	switch param {
	case "deny_commands":
		v.checkDeniedCommand(entry)
	case "deny_extensions":
		if entry = strings.TrimPrefix(entry, "*"); strings.ContainsAny(entry, "*?[{/\\|,;\"' \u00a0") || entry == "" && v.node.Value != "" {
			v.fail("%q is no extension; write one like .exe in each entry", v.node.Value)
		}
	case "deny_vars", "env_deny":
		if strings.ContainsAny(entry, "$={|,;\"' \u00a0") {
			v.fail("%q is no variable's name; write one like API_KEY or AWS_* in each entry", entry)
		}
	case "url_deny":
		if strings.ContainsAny(entry, "\\\" \u00a0") || severalURLs().MatchString(entry) {
			v.fail("%q is no pattern of a URL; write one like https://example.com/* in each entry", entry)
		}
	}
	return entry
}

func (v value) checkDeniedCommand(pattern string) {
	words, err := splitPattern(pattern)
	if err != nil {
		v.fail("%v", err)
		return
	}
	if strings.ContainsAny(words[0], ",;| ") && !strings.Contains(words[0], "/") {
		v.fail("%q looks like several commands; give each an entry of its own", pattern)
	}
	placeholders := []string{"{int}", "{word}", "{path}"}
	for _, word := range words {
		if strings.ContainsAny(word, "…\u00a0") || strings.IndexAny(word, curlyQuotes+"–—") == 0 {
			v.fail("%q has typographic quotes, dashes, dots or spaces; type plain ones", pattern)
		}
		if meant := typo.Nearest(word, placeholders); meant != "" && meant != word {
			v.fail("%q has no meaning in a pattern; did you mean %q?", word, meant)
		}
	}
}
