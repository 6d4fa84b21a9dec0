package acceptance

import (
	"crypto/rand"
	"strings"
	"testing"
)

func TestSecretScan(t *testing.T) {
	secret := "ghp_" + (rand.Text() + strings.ToLower(rand.Text()))[:36]
	clone := scratchClone(t).with("secret=" + secret)
	refuses := func(script string) {
		t.Helper()
		if output, err := clone.try(script); err == nil || !strings.Contains(output, "settings.txt") || strings.Contains(output, secret) {
			t.Errorf("%s: want a refusal that names the file and not the secret, got %v\n%s", script, err, output)
		}
	}
	clone.sh(`make hooks; echo harmless >settings.txt; git add -A; git commit -qm harmless`)
	refuses(`echo "token = $secret" >settings.txt; git commit -qam leak`)
	refuses(`git commit -qam leak --no-verify; git revert --no-edit HEAD; make secrets`)
}
