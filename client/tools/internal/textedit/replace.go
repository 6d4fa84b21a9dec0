package textedit

import (
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// maxGrowth bounds what replacing can add, which a short text that occurs often could make huge.
const maxGrowth = 64 << 20

// Replace replaces the one occurrence of before, or all of them, in the text of the named file.
func Replace(name, text, before, after string, all bool) (edited string, count int, err error) {
	if usesCRLF(text) || !strings.Contains(text, before) && strings.Contains(text, toCRLF.Replace(before)) {
		before, after = toCRLF.Replace(before), toCRLF.Replace(after)
	}
	switch count = strings.Count(text, before); {
	case before == "":
		return "", 0, contract.ErrInvalidArgument.Errorf("old_text is not in %s", name).Suggest("It is empty. Give the text to replace, or write the whole file.")
	case count == 0:
		advice := explainMiss(splitLines(text), splitLines(before))
		if strings.TrimSpace(after) != "" && strings.Contains(text, after) {
			advice = "new_text is there, so this edit may have been made already. " + advice
		}
		return "", 0, contract.ErrInvalidArgument.Errorf("old_text is not in %s", name).Suggest(advice)
	case count > 1 && !all:
		return "", 0, contract.ErrInvalidArgument.Errorf("old_text is in %s %d times", name, count).
			Suggest("Add the lines around it, or set replace_all. It starts at the lines " + listLines(occurrences(text, before)) + ".")
	case int64(count)*int64(len(after)-len(before)) > maxGrowth:
		return "", 0, contract.ErrFileSizeLimit.Errorf("the edit would add more than %d MiB to %s", maxGrowth>>20, name).Suggest("Use sed in the shell.")
	}
	return strings.ReplaceAll(text, before, after), count, nil
}

func occurrences(text, part string) (lines []int) {
	for line := 1; len(lines) <= maxListed; line += strings.Count(part, "\n") {
		skipped, rest, found := strings.Cut(text, part)
		if !found {
			break
		}
		line += strings.Count(skipped, "\n")
		text, lines = rest, append(lines, line)
	}
	return lines
}
