package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"strings"
)

// Keys sign a message. There are several while a secret is being replaced.
type Keys [][]byte

var errSecret = errors.New(`want "whsec_" and the base64 of 24 to 64 random bytes, such as from: openssl rand -base64 32`)

// ParseKeys reads secrets that are divided by white space. Its error never quotes one.
func ParseKeys(text string) (Keys, error) {
	var keys Keys
	for secret := range strings.FieldsSeq(text) {
		key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
		if err != nil || len(key) < 24 || len(key) > 64 {
			return nil, errSecret
		}
		keys = append(keys, key)
	}
	if keys == nil {
		return nil, errSecret
	}
	return keys, nil
}

// sign returns the value of the webhook-signature header.
func (keys Keys) sign(id, timestamp string, body []byte) string {
	var signatures []string
	for _, key := range keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(body)
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	return strings.Join(signatures, " ")
}
