package acceptance

import "testing"

func TestArchive(t *testing.T) {
	rebuildsEverything(t)
	clone := scratchClone(t)
	clone.sh(`make dist PLATFORMS="linux/$(go env GOARCH) windows/amd64"; cd dist; sha256sum --check SHA256SUMS`)
	elsewhere := newPlace(t).with("dist=" + clone.dir + "/dist")
	elsewhere.expect(`tar -xzf "$dist"/*linux*.tar.gz --strip-components=1; LC_ALL=C ls | xargs`, "LICENSE README.md abx abx-server")
	mainJob(t, elsewhere.dir)
	elsewhere.expect(`python3 -m zipfile -e "$dist"/*windows*.zip .; head -c 2 abx_*/abx.exe; head -c 4 abx_*/abx-server`, "MZ\x7fELF")
}

func TestSetPrefix(t *testing.T) {
	rebuildsEverything(t)
	clone := scratchClone(t)
	old := clone.prefix()
	if output, err := clone.try("scripts/set-prefix 'not a|path'"); err == nil {
		t.Errorf("a malformed prefix was taken: %s", output)
	}
	clone.sh("scripts/set-prefix https://git.example.com/team/boxes.git")
	clone.expect("git grep -lF "+old+" || true; go list -m | sed 's|/boxes/.*||' | uniq", "git.example.com/team")
	clone.sh("make build")
	mainJob(t, clone.dir, "bin")
}
