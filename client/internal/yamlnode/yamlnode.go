// Package yamlnode reads the YAML of templates and their index by type, and reports the
// first problem with its file, line and key.
package yamlnode

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/typo"
)

const (
	// maxValues bounds what aliases can multiply a document to.
	maxValues = 500_000
	maxDepth  = 100
)

// Value is a place in a document. After a problem its methods return zero values.
type Value struct {
	*reading
	// Node has no aliases and no merge keys.
	Node *yaml.Node
	Path []string
	line int
}

type reading struct {
	file    string
	values  int
	problem error
}

// Read parses one document. An error is contract.ErrTemplateParse.
func Read(file string, data []byte) (Value, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var root *yaml.Node
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return Value{}, contract.ErrTemplateParse.Errorf("%s is empty", file).Suggest("Check that it was saved.")
		case errors.Is(err, io.EOF):
			v := Value{reading: &reading{file: file}, line: root.Line}
			v.Node = v.expand(root, 0)
			return v, v.Err()
		case err != nil:
			line, cure := typo.InYAML(data, err)
			problem := regexp.MustCompile(`^yaml: (line \d+: )?`).ReplaceAllString(err.Error(), "")
			return Value{}, contract.ErrTemplateParse.Errorf("%s: line %d: %s", file, line, problem).Suggest(cure)
		case document.Content[0].ShortTag() == "!!null":
		case root != nil:
			return Value{}, contract.ErrTemplateParse.Errorf("%s:%d: a second document begins", file, document.Line).Suggest("Remove the --- line.")
		default:
			root = document.Content[0]
		}
	}
}

// expand copies a node, with what its aliases and merge keys stand for.
func (v Value) expand(node *yaml.Node, depth int) *yaml.Node {
	anchor := node.Anchor // an alias has none
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	copied := &yaml.Node{Kind: node.Kind, Style: node.Style, Tag: node.Tag, Value: node.Value, Anchor: anchor, Line: node.Line}
	if v.values++; v.values > maxValues || depth > maxDepth {
		v.Fail("the document has more than %d values or %d levels", maxValues, maxDepth)
	}
	for _, child := range node.Content {
		if v.problem != nil {
			return &yaml.Node{}
		}
		copied.Content = append(copied.Content, v.expand(child, depth+1))
	}
	if node.Kind == yaml.MappingNode {
		copied.Content = merge(copied.Content)
	}
	return copied
}

func merge(pairs []*yaml.Node) (merged []*yaml.Node) {
	var sources []*yaml.Node
	seen := map[string]bool{}
	for pair := range slices.Chunk(pairs, 2) {
		switch {
		case pair[0].Tag != "!!merge":
			merged, seen[pair[0].Value] = append(merged, pair...), true
		case pair[1].Kind == yaml.SequenceNode:
			sources = append(sources, pair[1].Content...)
		default:
			sources = append(sources, pair[1])
		}
	}
	for _, source := range sources {
		for pair := range slices.Chunk(source.Content, 2) {
			if source.Kind == yaml.MappingNode && !seen[pair[0].Value] {
				merged, seen[pair[0].Value] = append(merged, pair...), true
			}
		}
	}
	return merged
}

// Err returns the document's first problem.
func (v Value) Err() error { return v.problem }

// IsNull reports whether the value is null, or was left out.
func (v Value) IsNull() bool { return v.Node.ShortTag() == "!!null" }

// Place gives the file, the line and the key.
func (v Value) Place() string {
	return strings.TrimSuffix(fmt.Sprintf("%s:%d: %s", v.file, v.line, strings.Join(v.Path, ".")), ": ")
}

// Fail records a problem here, unless there is one already.
func (v Value) Fail(format string, args ...any) {
	if v.problem == nil {
		v.problem = contract.ErrTemplateParse.Errorf("%s: %s", v.Place(), fmt.Sprintf(format, args...))
	}
}

func (v Value) child(key string, line int, node *yaml.Node) Value {
	return Value{v.reading, node, append(slices.Clip(v.Path), key), line}
}

// Get returns a map's member, even a null one, or a list's item by its index.
func (v Value) Get(key string) (Value, bool) {
	for i, node := range v.Node.Content {
		if v.Node.Kind == yaml.SequenceNode && strconv.Itoa(i) == key {
			return v.child(key, node.Line, node), true
		} else if v.Node.Kind == yaml.MappingNode && i%2 == 0 && node.Value == key {
			return v.child(key, node.Line, v.Node.Content[i+1]), true
		}
	}
	return v.child(key, v.line, &yaml.Node{}), false
}

// Entries visits a map in order. A key whose value is null is absent.
func (v Value) Entries(visit func(key string, v Value)) {
	v.AllEntries(func(key string, v Value) {
		if !v.IsNull() {
			visit(key, v)
		}
	})
}

// AllEntries is Entries with the keys whose value is null.
func (v Value) AllEntries(visit func(key string, v Value)) {
	if v.Node.Kind != yaml.MappingNode {
		v.Fail("%s", strings.TrimSuffix("must be a map of keys and values; "+typo.InKey(v.Node.Value), "; "))
		return
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(v.Node.Content, 2) {
		key, child := pair[0].Value, v.child(pair[0].Value, pair[0].Line, pair[1])
		if seen[key] {
			child.Fail("appears twice")
		}
		// In ASCII, a key such as x:notes is sound unless it stands between braces with no value.
		isSuspect := child.IsNull() && v.Node.Style&yaml.FlowStyle != 0 || len(key) > utf8.RuneCountInString(key)
		if cure := typo.InKey(key); cure != "" && isSuspect {
			// What follows the colon may be a secret.
			v.child(strings.TrimSpace(key[:strings.IndexAny(key+":", ":=")]), pair[0].Line, pair[1]).Fail("%s", cure)
		}
		if seen[key] = true; v.problem == nil {
			visit(key, child)
		}
	}
}

// List reads each item of a list.
func List[T any](v Value, read func(Value) T) []T {
	items := []T{}
	if v.Node.Kind != yaml.SequenceNode {
		v.Fail("must be a list, such as [a, b]")
		return items
	}
	for i, node := range v.Node.Content {
		items = append(items, read(v.child(strconv.Itoa(i), node.Line, node)))
	}
	return items
}

// Scalar returns a string, or a number as it was written.
func (v Value) Scalar() string {
	if v.Node.Kind != yaml.ScalarNode {
		v.Fail("must be a string")
	}
	return v.Node.Value
}

// Text returns a string.
func (v Value) Text() string {
	text := v.Scalar()
	if tag := v.Node.ShortTag(); tag != "!!str" && tag != "!!timestamp" {
		v.Fail("must be a string: write %q", text)
	}
	return text
}

// Integer returns an integer that is in a range.
func (v Value) Integer(least, most int) int {
	// In decimal, since YAML would read 0512 as octal.
	n, err := strconv.Atoi(strings.ReplaceAll(v.Node.Value, "_", ""))
	if err != nil || v.Node.ShortTag() == "!!str" || n < least || n > most {
		v.Fail("must be an integer from %d to %d, without quotes or a unit, and not %q", least, most, v.Node.Value)
	}
	return n
}

// Bool returns true or false, also from the words that older YAML takes for them.
func (v Value) Bool() bool {
	switch strings.ToLower(strings.TrimSpace(v.Scalar())) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
		return false
	}
	v.Fail("must be true or false")
	return false
}
