package commands

import (
	"bytes"
	"encoding/json"
	"math"
	"math/big"
	"strconv"
	"strings"
)

// Type is the type of an argument.
type Type string

// The types. Their values are a string, a json.Number, a float64, a bool and a []string.
const (
	typeString      Type = "string"
	typeInteger     Type = "integer"
	typeFloat       Type = "float"
	typeBoolean     Type = "boolean"
	typeStringArray Type = "string_array"
)

// maxDigits is the longest integer that Python reads.
const maxDigits = 4300

// convert reads one valid JSON value.
func (t Type) convert(raw []byte) (value any, ok bool) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	if t == typeString && raw[0] != '"' {
		var spelled strings.Builder
		spell(&spelled, decoder)
		return spelled.String(), true
	}
	if decoder.Decode(&value) != nil {
		return nil, false
	}
	switch t {
	case typeInteger:
		return toInteger(value)
	case typeFloat:
		number, err := strconv.ParseFloat(numberText(value), 64)
		return number, err == nil && !math.IsNaN(number) && !math.IsInf(number, 0)
	case typeBoolean:
		truth, known := map[string]bool{
			"true": true, "yes": true, "1": true, "false": false, "no": false, "0": false,
		}[strings.ToLower(numberText(value))]
		return truth, known
	case typeStringArray:
		items, ok := value.([]any)
		texts := make([]string, len(items))
		for i := 0; ok && i < len(items); i++ {
			texts[i], ok = items[i].(string)
		}
		return texts, ok
	default:
		return value, true
	}
}

// numberText returns the text of a value that may stand for a number, or "".
func numberText(value any) string {
	switch value := value.(type) {
	case string:
		return strings.TrimSpace(value)
	case json.Number:
		return value.String()
	case bool:
		return map[bool]string{false: "0", true: "1"}[value]
	}
	return ""
}

func toInteger(value any) (json.Number, bool) {
	text := numberText(value)
	if _, isNumber := value.(json.Number); isNumber && strings.ContainsAny(text, ".eE") {
		fraction, _ := strconv.ParseFloat(text, 64) // One that is out of range is infinite, and refused below.
		text = strconv.FormatFloat(math.Trunc(fraction), 'f', 0, 64)
	}
	if len(text) > maxDigits {
		return "", false
	}
	integer, ok := new(big.Int).SetString(text, 10)
	return json.Number(integer.String()), ok
}

// spell writes the decoder's next value as Python's str would, since commands
// that were written for the Python server see it so.
func spell(out *strings.Builder, decoder *json.Decoder) {
	token, _ := decoder.Token() // The JSON is valid.
	switch token := token.(type) {
	case json.Delim:
		out.WriteString(token.String())
		for i := 0; decoder.More(); i++ {
			if token == '{' && i%2 == 1 {
				out.WriteString(": ")
			} else if i > 0 {
				out.WriteString(", ")
			}
			spell(out, decoder)
		}
		closing, _ := decoder.Token()
		out.WriteString(closing.(json.Delim).String())
	case string:
		quote := "'"
		if strings.Contains(token, "'") && !strings.Contains(token, `"`) {
			quote = `"`
		}
		out.WriteString(quote + strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`, quote, `\`+quote).Replace(token) + quote)
	case json.Number:
		out.WriteString(spellNumber(token))
	case bool:
		out.WriteString(spellBool(token))
	default:
		out.WriteString("None")
	}
}

func spellBool(truth bool) string {
	if truth {
		return "True"
	}
	return "False"
}

func spellNumber(number json.Number) string {
	if !strings.ContainsAny(number.String(), ".eE") {
		return number.String()
	}
	value, _ := number.Float64()
	if size := math.Abs(value); size >= 1e16 || size < 1e-4 && size != 0 {
		return strconv.FormatFloat(value, 'e', -1, 64)
	}
	text := strconv.FormatFloat(value, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}
