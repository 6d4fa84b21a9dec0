package idmap

import "testing"

func TestFindRange(t *testing.T) {
	for table, want := range map[string][2]int{
		"":                   {0, 100000},
		"ann:100000:65536\n": {100000, 165536},
		"bob:100000:65536\r\n ann:165536:65536 \r\n": {165536, 231072},
		"1234:200000:65536":                          {200000, 265536},
		"ann:100000:1000\nann:300000:70000":          {300000, 370000},
		"anna:100000:65536":                          {0, 165536},
		"ann:0:65536\nann:1000:65536":                {0, 100000},
		"# ann:100000:65536:\nann:x:65536":           {0, 100000},
	} {
		if first, nextFree := findRange(table, "ann", 1234); [2]int{first, nextFree} != want {
			t.Errorf("%q: got %d and %d, want %v", table, first, nextFree, want)
		}
	}
}

// No table gives a sandbox the id of the host's root, or of an ordinary account.
func FuzzFindRange(f *testing.F) {
	f.Add("ann:100000:65536\n")
	f.Add("ann:1:4294967295\n")
	f.Fuzz(func(t *testing.T, table string) {
		if first, _ := findRange(table, "ann", 1234); first != 0 && first < Count {
			t.Errorf("%q gives the ids from %d", table, first)
		}
	})
}
