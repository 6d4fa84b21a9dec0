// Command racy has a data race, and then says that it went on.
package main

import "fmt"

func main() {
	shared, done := 0, make(chan struct{})
	go func() {
		shared++
		close(done)
	}()
	shared++
	<-done
	fmt.Println("went on")
}
