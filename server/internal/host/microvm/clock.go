package microvm

import "time"

// timeStampKHz measures the processor's time stamp counter, which an emulated guest reads as its own.
func timeStampKHz() int64 {
	firstTime, firstCount := readClocks()
	time.Sleep(50 * time.Millisecond)
	lastTime, lastCount := readClocks()
	return (lastCount - firstCount) * int64(time.Millisecond) / int64(lastTime.Sub(firstTime))
}

// readClocks reads both at one moment: of many tries, it takes the one that was least interrupted.
func readClocks() (at time.Time, count int64) {
	shortest := time.Hour
	for range 100 {
		before := time.Now()
		read := timeStamp()
		if took := time.Since(before); took < shortest {
			shortest, at, count = took, before, read
		}
	}
	return at, count
}
