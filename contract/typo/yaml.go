package typo

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// InKey returns the cure for text that YAML read as one key although its author cannot have
// meant one, as in {preset:locked}. It returns "" if it sees no such slip.
func InKey(key string) string {
	name, rest, hasColon := strings.Cut(key, ":")
	hidden := strings.IndexFunc(key, func(r rune) bool { return r > unicode.MaxASCII && isInvisible(r) })
	switch {
	case hidden >= 0:
		return fmt.Sprintf("it holds a no-break space or another invisible character (%U); type plain spaces", []rune(key[hidden:])[0])
	case strings.ContainsAny(key, "“”‘’„"):
		return "it is in curly quotes; type straight ones, or none"
	case strings.Contains(key, "："):
		return "it has a full-width colon; type a plain one, and a space"
	case hasColon && !strings.HasPrefix(rest, " "):
		// The value is left out, since it may be a secret.
		return fmt.Sprintf("put a space after the colon, as in `%s: VALUE`", name)
	case strings.Contains(key, "="):
		return "write `KEY: VALUE`, with a colon and a space"
	case key != "" && unicode.IsDigit(rune(key[0])) && len(strings.TrimLeft(key, "0123456789 ")) <= len("MiB"):
		return "a comma ends a value; write a number like 1.5 or 1500"
	}
	return ""
}

// JoinsItems reports whether an unquoted item of a list has taken in the next one, which YAML
// does if that is indented further. line is the text of the line on which the item begins.
func JoinsItems(item, line string) bool {
	first, _, joined := strings.Cut(item, " - ")
	return joined && strings.HasSuffix(strings.TrimSpace(line), "- "+first)
}

// slips are what makes YAML unreadable in ways that the parser's message does not explain.
var slips = []struct{ pattern, cure string }{
	{"(?m)^```", "starts a Markdown fence: remove the ``` lines"},
	{`(?m)^ *\t`, "is indented with a tab: use spaces, not tabs"},
	{`(?m)(^ *|[:-])\x{a0}`, "has a no-break space: type a plain one"},
	{`(?m)^[ \t]*//`, "starts with //: a comment starts with #"},
	{`(?m)^[^#\n]*(^|[\[{,:-]) *[“”‘’„]`, "has curly quotes: type straight ones"},
	{`(?m)^([^#"'\n]|"[^"\n]*"|'[^'\n]*')*(^|[\[{,]|[:-] ) *\*([^\w-]|[\w-]+[*./])`, `has a pattern that starts with *: put it in quotes, as in "*.key"`},
	{`(?m)^([^#"'\n]|"[^"\n]*"|'[^'\n]*')*\w:[\[{"]`, "has no space after a colon: add one"},
	{`(?m)^ *[\w-]+:[^\s:/\x{a0}]`, "has no space after a colon: add one"},
	{`(?m)^ *[\w-]+ *=`, "has an =: write `KEY: VALUE`"},
	{`(?m)^[^#\n]*"[^"\n]*\\[^0abtnvfre "/\\N_LPxuU\r\n]`, "has a backslash between double quotes: use single quotes"},
	{`(?m)^ *[\w-]+: +[^\s"'\[{|>#&][^#\n]*: `, "has a colon inside a value: put the value in quotes"},
}

// InYAML takes a document and the error that the YAML parser gave for it. It returns the
// line of the likely slip, and a sentence that names that line and the cure.
func InYAML(document []byte, parserError error) (line int, cure string) {
	lineOf := func(offset int) int { return 1 + bytes.Count(document[:offset], []byte("\n")) }
	message := parserError.Error()

	// The parser gives no line for a pattern such as *key, which it takes for an alias.
	if alias := regexp.MustCompile(`unknown anchor '(.*)' referenced`).FindStringSubmatch(message); alias != nil {
		line = lineOf(max(0, bytes.Index(document, []byte("*"+alias[1]))))
		return line, fmt.Sprintf(`Line %d has a * that refers to no anchor: put a pattern in quotes, as in "*.key".`, line)
	}
	// It names the line on which the broken part began, so a slip from there on is the likelier cause.
	// It leaves the first line unnamed, and for some errors counts from zero.
	line = 1
	if named := regexp.MustCompile(`line (\d+):`).FindStringSubmatch(message); named != nil {
		line, _ = strconv.Atoi(named[1])
	}
	start := 0
	for range line - 2 {
		start += bytes.IndexByte(document[start:], '\n') + 1
	}
	first := len(document)
	for _, from := range []int{start, 0} {
		for _, slip := range slips {
			if at := regexp.MustCompile(slip.pattern).FindIndex(document[from:]); at != nil && from+at[0] < first {
				first, cure = from+at[0], slip.cure
			}
		}
		if cure != "" {
			break
		}
	}
	if cure == "" {
		return line, fmt.Sprintf("Check the indent, the quotes and the brackets from line %d on, and save the file as UTF-8.", line)
	}
	return lineOf(first), fmt.Sprintf("Line %d %s.", lineOf(first), cure)
}
