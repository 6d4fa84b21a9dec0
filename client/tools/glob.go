package tools

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

const maxGlobs = 64

var choices = regexp.MustCompile(`\{([^{}]*,[^{}]*)\}`)

// globTests returns find's tests for a glob, and the variables that they read. Models write
// directories, ** and {a,b}, for which find's -name would quietly match nothing.
func globTests(glob string) (tests string, variables []string, err error) {
	var each []string
	for pending := []string{glob}; len(pending) > 0; {
		if len(pending)+len(each) > maxGlobs {
			return "", nil, contract.ErrInvalidArgument.Errorf("the glob stands for more than %d", maxGlobs).Suggest("Give fewer choices in braces.")
		}
		glob, pending = pending[0], pending[1:]
		if at := choices.FindStringSubmatchIndex(glob); at != nil {
			for _, choice := range strings.SplitN(glob[at[2]:at[3]], ",", maxGlobs+1) {
				pending = append(pending, glob[:at[0]]+choice+glob[at[1]:])
			}
			continue
		}
		test := "-name"
		if glob = strings.TrimPrefix(strings.TrimPrefix(glob, "./"), "**/"); strings.Contains(glob, "/") {
			// In -path a * matches slashes too, so this finds no less than was asked for.
			test, glob = "-path", "*"+strings.ReplaceAll("/"+strings.TrimPrefix(glob, "/"), "**/", "*")
		}
		name := fmt.Sprint("glob", len(each))
		each, variables = append(each, fmt.Sprintf(`%s "$%s"`, test, name)), append(variables, name+"="+glob)
	}
	return strings.Join(each, " -o "), variables, nil
}
