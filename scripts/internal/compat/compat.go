// Package compat compares a checkout with an earlier one, and reports what would break the
// programs and scripts that were written for the earlier.
package compat

import "github.com/agent-sandbox-go/abx/scripts/internal/repo"

// Proto lists the changes to proto/ that `buf breaking` refuses.
func Proto(old, draft repo.Checkout) error {
	if moved, err := prefixMoved(old, draft); err != nil || moved {
		return err
	}
	find := draft.Command("go", "-C", "scripts/buf", "tool", "-n", "buf")
	find.Env = append(find.Env, "GOWORK=off")
	buf, err := repo.Output(find)
	if err != nil {
		return err
	}
	_, err = repo.Output(draft.Command(buf, "breaking", "--against", string(old)))
	return err
}

// prefixMoved reports whether the modules have other paths than they had. They are then new
// modules, which no program imports yet.
func prefixMoved(old, draft repo.Checkout) (bool, error) {
	before, err := old.Released()
	if err != nil {
		return false, err
	}
	after, err := draft.Released()
	if err != nil {
		return false, err
	}
	return before[0].Path() != after[0].Path(), nil
}
