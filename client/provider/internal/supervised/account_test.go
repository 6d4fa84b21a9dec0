package supervised

import (
	"strconv"
	"testing"
)

// Whatever an image has in its tables, a user is never taken for another.
func FuzzFindEntry(f *testing.F) {
	f.Add("root:x:0:0::/root:/bin/sh\r\ngames:x:5:60::/usr/games:\r\n", "games")
	f.Add("short:x\nodd:x:-1:0\n", "5")
	f.Fuzz(func(t *testing.T, table, who string) {
		entry, id, known := findEntry(table, who)
		if number, err := strconv.ParseUint(who, 10, 31); err == nil {
			if !known || uint64(id) != number {
				t.Errorf("the number %s gave %d", who, id)
			}
		} else if known && entry[0] != who {
			t.Errorf("the name %q gave %q", who, entry)
		}
	})
}
