package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/freqcap"
)

var errOverBid = errors.New("the price is above the bid")

// receipt is all that a notice needs. It travels in the bid's id, so no process has to remember the bid.
type receipt struct {
	Grant string
	Price int64
	User  uint64
	Shown freqcap.Impression
}

func (s *server) encode(r receipt) string {
	text, _ := json.Marshal(r) // a receipt always has a JSON form
	return s.sign(base64.RawURLEncoding.EncodeToString(text))
}

// sign appends a signature, so that a bidder cannot raise the price or name another impression.
func (s *server) sign(body string) string {
	mac := hmac.New(sha256.New, []byte(s.key))
	mac.Write([]byte(body))
	return body + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// settle charges the price paid, or nothing for a loss. Only a bid's first notice counts, on any process.
func (s *server) settle(ctx context.Context, id string, won bool, paid int64) error {
	body, _, _ := strings.Cut(id, ".")
	text, _ := base64.RawURLEncoding.DecodeString(body) // what has a good signature can be decoded
	var r receipt
	if !hmac.Equal([]byte(id), []byte(s.sign(body))) || json.Unmarshal(text, &r) != nil {
		return engine.ErrUnknownGrant
	}
	if !won {
		paid = 0
	} else if paid > r.Price {
		return errOverBid
	}
	grant, err := s.budgets.Attach(ctx, r.Grant)
	if err != nil {
		return err
	}
	if err := s.budgets.Settle(ctx, &grant, paid); err != nil {
		return err
	}
	// Two copies of a notice can both get here. Settle acts once, but Undo would act twice.
	// On a process that did not make the bid, Undo finds nothing, and the impression stays counted.
	if !won && s.losses.Allow(r.Grant) {
		s.caps.Undo(r.User, r.Shown)
	}
	return s.budgets.Sync(ctx) // so that a crash cannot turn a confirmed win into a refund
}
