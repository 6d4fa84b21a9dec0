package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/agent-sandbox-go/abx/contract/typo"
)

const (
	maxDocumentBytes = 1 << 20
	// maxValues bounds what YAML aliases can multiply a document to.
	maxValues = 200_000
)

// KeyError is the cause of an error from [Parse] that concerns one key.
type KeyError struct {
	// Path leads to the key: names, and indexes in lists.
	Path    []string
	Line    int
	Problem string
}

// Error gives the line, the key and the problem.
func (e *KeyError) Error() string {
	if len(e.Path) == 0 {
		return fmt.Sprintf("line %d: %s", e.Line, e.Problem)
	}
	return fmt.Sprintf("line %d: %s: %s", e.Line, strings.Join(e.Path, "."), e.Problem)
}

// reading is the state of one Parse. It keeps the first problem, so that the
// code which walks the document needs no error checks.
type reading struct {
	problem *KeyError
	values  int
	lines   []string // of the document
}

// value is a place in the document.
type value struct {
	*reading
	node *yaml.Node
	path []string
}

func readRoot(data []byte) (*yaml.Node, error) {
	if len(data) > maxDocumentBytes {
		return nil, errors.New("the document is larger than 1 MiB")
	}
	// YAML reads most JSON, but not its surrogate pairs.
	if data := bytes.TrimPrefix(data, []byte("\ufeff")); json.Valid(data) {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		return (&jsonReader{Decoder: decoder, data: data, line: 1}).node(), nil
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return cmp.Or(root, &yaml.Node{Kind: yaml.MappingNode}), nil
		case err != nil:
			line, cure := typo.InYAML(data, err)
			problem := regexp.MustCompile(`^yaml: (line \d+: )?`).ReplaceAllString(err.Error(), "")
			return nil, fmt.Errorf("line %d: neither JSON nor YAML: %s. %s", line, problem, strings.TrimSuffix(cure, "."))
		case root == nil:
			root = document.Content[0]
		case document.Content[0].ShortTag() != "!!null":
			// Its rules would be ignored.
			return nil, fmt.Errorf("line %d: a second document begins, and a policy is one", document.Line)
		}
	}
}

// jsonReader turns valid JSON into YAML nodes.
type jsonReader struct {
	*json.Decoder
	data         []byte
	offset, line int
}

func (r *jsonReader) node() *yaml.Node {
	token, _ := r.Token()
	end := int(r.InputOffset())
	r.line += bytes.Count(r.data[r.offset:end], []byte("\n"))
	r.offset = end
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line, Value: fmt.Sprint(token)}
	switch token := token.(type) {
	case nil:
		node.Value = "null"
	case string:
		node.Tag = "!!str"
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for r.More() {
			node.Content = append(node.Content, r.node())
		}
		_, _ = r.Token() // the closing bracket
	}
	return node
}

func (v value) fail(format string, args ...any) {
	if v.problem == nil {
		v.problem = &KeyError{Path: v.path, Line: v.node.Line, Problem: fmt.Sprintf(format, args...)}
	}
}

func (v value) child(key string, node *yaml.Node) value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if v.values++; v.values > maxValues {
		v.fail("the document has more than %d values", maxValues)
	}
	return value{v.reading, node, append(slices.Clip(v.path), key)}
}

func (v value) isNull() bool { return v.node.ShortTag() == "!!null" }

// entries visits a map in document order. checkKey returns what is wrong with a key, or "".
// A key whose value is null is checked, and then counts as absent.
func (v value) entries(checkKey func(key string) string, visit func(key string, v value)) {
	if v.node.Kind != yaml.MappingNode {
		v.fail("%s", strings.TrimSuffix("must be a map; "+typo.InKey(v.node.Value), "; "))
		return
	}
	seen := map[string]bool{}
	for i := 0; i+1 < len(v.node.Content) && v.problem == nil; i += 2 {
		key := v.node.Content[i].Value
		atKey := value{v.reading, v.node.Content[i], append(slices.Clip(v.path), key)}
		child := v.child(key, v.node.Content[i+1])
		switch problem := checkKey(key); {
		case seen[key]:
			atKey.fail("appears twice; merge the two")
		case problem != "":
			if name, _, joined := strings.Cut(key, ":"); joined && name+":" != groupPrefix {
				atKey.path[len(v.path)] = name // what follows the colon may be a secret
			}
			atKey.fail("%s", problem)
		case child.isNull() && child.node.Value == "" && v.node.Style&yaml.FlowStyle != 0:
			atKey.fail("has no value; write `%s: VALUE`, or remove the key", key)
		case child.isNull():
		case child.node.Kind == yaml.ScalarNode:
			visit(key, child)
		default:
			// Problems with a block belong on its key's line.
			block := *child.node
			block.Line = atKey.node.Line
			child.node = &block
			visit(key, child)
		}
		seen[key] = true
	}
}

// among returns a check for entries, which takes only the keys that are listed.
func among(what string, keys []string) func(key string) string {
	return func(key string) string {
		if slices.Contains(keys, key) {
			return ""
		}
		return unknown(what, key, keys)
	}
}

// fields visits a map whose keys are fixed.
func (v value) fields(known map[string]func(value)) {
	v.entries(among("key", sortedKeys(known)), func(key string, child value) { known[key](child) })
}

// list reads each item. Its result is never nil, since nil means unset.
func list[T any](v value, read func(value) T) []T {
	items := []T{}
	if v.node.Kind != yaml.SequenceNode {
		v.fail("must be a list, such as [a, b]")
		return items
	}
	for i := 0; i < len(v.node.Content) && v.problem == nil; i++ {
		items = append(items, read(v.child(fmt.Sprint(i), v.node.Content[i])))
	}
	return items
}

func (v value) text() string {
	if v.node.ShortTag() != "!!str" {
		v.fail("must be text; put it in quotes")
	}
	return v.node.Value
}

func (v value) boolean() bool {
	var b bool
	// Unquoted yes, no, on and off are booleans to the YAML that Python reads.
	if v.node.Style != 0 || v.node.Decode(&b) != nil {
		v.fail("must be true or false")
	}
	return b
}

func (v value) integer() int {
	var n int
	if v.node.ShortTag() != "!!int" || v.node.Decode(&n) != nil {
		v.fail("must be a whole number")
	}
	return n
}

func (v value) oneOf(what string, choices ...string) string {
	text := v.text()
	if !slices.Contains(choices, text) {
		v.fail("%s", unknown(what, text, choices))
	}
	return text
}

// unknown describes a wrong name, with the likely slip or the nearest right name.
func unknown(what, name string, choices []string) string {
	if cure := typo.InKey(name); cure != "" {
		return fmt.Sprintf("unknown %s; %s", what, cure)
	}
	if nearest := typo.Nearest(name, choices); nearest != "" {
		return fmt.Sprintf("unknown %s %q; did you mean %q?", what, name, nearest)
	}
	if len(choices) > 20 {
		return fmt.Sprintf("unknown %s %q; `abx-server check-config` lists them", what, name)
	}
	return fmt.Sprintf("unknown %s %q; use one of %s", what, name, strings.Join(choices, ", "))
}
