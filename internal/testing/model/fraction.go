package model

import (
	"math/big"
	"time"
)

// None of these changes its arguments.

func whole(n int64) *big.Rat       { return new(big.Rat).SetInt64(n) }
func add(a, b *big.Rat) *big.Rat   { return new(big.Rat).Add(a, b) }
func sub(a, b *big.Rat) *big.Rat   { return new(big.Rat).Sub(a, b) }
func mul(a, b *big.Rat) *big.Rat   { return new(big.Rat).Mul(a, b) }
func quo(a, b *big.Rat) *big.Rat   { return new(big.Rat).Quo(a, b) }
func positive(a *big.Rat) *big.Rat { return greater(a, whole(0)) }

func greater(a, b *big.Rat) *big.Rat {
	if a.Cmp(b) > 0 {
		return a
	}
	return b
}

func lesser(a, b *big.Rat) *big.Rat {
	if a.Cmp(b) < 0 {
		return a
	}
	return b
}

// floor rounds down also below zero: Div is Euclidean, and Denom is positive.
func floor(a *big.Rat) *big.Int { return new(big.Int).Div(a.Num(), a.Denom()) }

func ceil(a *big.Rat) *big.Int { return new(big.Int).Neg(floor(new(big.Rat).Neg(a))) }

func unixNano(t time.Time) *big.Rat {
	return add(mul(whole(t.Unix()), whole(int64(time.Second))), whole(int64(t.Nanosecond())))
}
