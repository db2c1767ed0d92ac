// Package weir limits the rate of events for millions of keys.
//
// A [Limit] says how much is allowed, under one of five algorithms. A [Limiter]
// applies it to each key separately:
//
//	l, err := weir.New[string](weir.TokenBucket(100, time.Second, 20))
//	...
//	if !l.Allow(user) {
//		// refuse
//	}
//
// A Limiter never grants more than its limit and never forgets usage that still
// counts, whatever the concurrency or the number of keys. It does not allocate
// for a key that it holds, has no goroutine, and needs no Close.
package weir
