package acceptance

import (
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/scripts/internal/repo"
)

// A sandbox's server has no GORACE in its environment, and nobody reads its log.
func TestAProgramBuiltForMakeRaceEndsAtARace(t *testing.T) {
	checkout, err := repo.Current()
	if err != nil {
		t.Fatal(err)
	}
	scratch := newPlace(t).with("ABX_TEST_RACE=1", "SCRIPTS="+checkout.Path("scripts"))
	scratch.sh(`cp "$SCRIPTS/acceptance/testdata/racy/main.go" .; echo "module racy" >go.mod; GOWORK=off "$SCRIPTS/build-for-test" -o racy .`)
	output, err := scratch.try("env -i ./racy")
	if err == nil || !strings.Contains(output, "DATA RACE") || strings.Contains(output, "went on") {
		t.Errorf("got %v\n%s", err, output)
	}
}
