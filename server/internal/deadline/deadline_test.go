package deadline_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/deadline"
)

func TestMovesBothWaysUntilItHasPassed(t *testing.T) {
	for _, moved := range []time.Duration{2 * time.Minute, 3 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			d := deadline.New(start.Add(time.Hour))
			time.Sleep(time.Minute)
			if !d.Move(start.Add(moved)) {
				t.Fatal("it could not be moved")
			}
			<-d.Passed()
			if time.Since(start) != moved || d.Move(time.Now().Add(time.Hour)) {
				t.Errorf("moved to %v, it passed after %v and is now %v", moved, time.Since(start), d.At())
			}
		})
	}
}
