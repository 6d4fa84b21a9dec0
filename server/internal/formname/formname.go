// Package formname reads the names of files in multipart forms.
package formname

import "strings"

var escapes = strings.NewReplacer("%22", `"`, "%0D", "\r", "%0A", "\n")

// Decode undoes the three escapes that the HTML standard prescribes for a filename parameter,
// and that browsers, curl, Node and Python all send. They leave every other % as it is.
func Decode(filename string) string { return escapes.Replace(filename) }
