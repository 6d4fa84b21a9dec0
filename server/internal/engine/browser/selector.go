package browser

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/chromedp/cdproto/runtime"

	"github.com/agent-sandbox-go/abx/contract"
)

// find returns the first visible element that a selector matches, or else the first, or "".
func find(ctx context.Context, selector string) (runtime.RemoteObjectID, error) {
	query, isXPath := translate(selector)
	literal, _ := json.Marshal(query) // A string always encodes.
	matches := fmt.Sprintf(`[...document.querySelectorAll(%s)]`, literal)
	if isXPath {
		matches = fmt.Sprintf(`(r => Array.from({length: r.snapshotLength}, (_, i) => r.snapshotItem(i)))(document.evaluate(%s, document, null, 7))`, literal)
	}
	element, err := evaluate(ctx, `(all => all.find(e => e.checkVisibility()) ?? all[0])(`+matches+`.filter(n => n.nodeType === 1))`)
	if errors.Is(err, contract.ErrCodeExecution) {
		return "", contract.ErrInvalidArgument.Errorf("%q is not a valid selector", selector).Suggest("Use CSS, text=... or xpath=...")
	} else if err != nil {
		return "", err
	}
	return element.ObjectID, nil
}

// translate turns a selector into CSS or XPath.
func translate(selector string) (query string, isXPath bool) {
	selector = strings.TrimSpace(selector)
	switch engine, body, _ := strings.Cut(selector, "="); {
	case engine == "css":
		return body, false
	case engine == "xpath":
		return body, true
	case engine == "text":
		return textXPath(strings.TrimSpace(body)), true
	case strings.HasPrefix(strings.TrimLeft(selector, "("), "//"):
		return selector, true
	case isQuoted(selector):
		return textXPath(selector), true
	}
	return selector, false
}

func isQuoted(text string) bool {
	return len(text) >= 2 && text[0] == text[len(text)-1] && (text[0] == '"' || text[0] == '\'')
}

// textXPath matches the innermost elements that hold the text in any case, or
// if it is quoted, that have exactly that text.
func textXPath(text string) string {
	exact := isQuoted(text)
	if exact {
		text = text[1 : len(text)-1]
	}
	text = strings.Join(strings.Fields(text), " ")
	test := func(node string) string {
		shown := "normalize-space(translate(" + node + ", '\u00a0', ' '))"
		if exact {
			return shown + " = " + xpathLiteral(text)
		}
		lower := xpathLiteral(strings.ToLower(text))
		return fmt.Sprintf("contains(translate(%s, %s, %s), %s)", shown, xpathLiteral(strings.ToUpper(text)), lower, lower)
	}
	return fmt.Sprintf("//body/descendant-or-self::*[not(self::script or self::style) and %s and not(*[%[1]s])] | //input[(@type='submit' or @type='button') and %s]",
		test("."), test("@value"))
}

// xpathLiteral quotes text. XPath has no escapes.
func xpathLiteral(text string) string {
	return "concat('', '" + strings.ReplaceAll(text, "'", `', "'", '`) + "')"
}
