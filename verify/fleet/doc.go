// Package fleet checks engine.WithAdvance. It runs up to 64 real Engines in virtual time against
// a plain model of a store, through seeded faults, and tallies their grants apart from both.
//
// A seed fixes the policy, the arrivals and the faults. Only the Engines' hash seeds, and the
// order of goroutines that wake in the same nanosecond, differ between its runs.
//
//	go test ./fleet -run Faults -seeds 5000
//	go test ./fleet -run Faults/seed=1234$ -seeds 5000
//	go test ./fleet -run Figures -long -v
package fleet
