// Package bench measures weir beside other Go rate limiters. It is a module of
// its own, so that weir does not depend on them.
package bench
