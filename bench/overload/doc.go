// Package overload runs weir's in-flight auto, failsafe-go and go-concurrency-limits in the same
// simulated scenarios. In the folder bench, this prints the table and draws the plot:
//
//	go test ./overload -v -table -plot ../../docs/overload.svg
//
// It is a test because the peers read the system's clock, which only testing/synctest can replace.
package overload
