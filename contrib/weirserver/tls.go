package main

import (
	"crypto/tls"
	"fmt"
	"os"
	"sync"
)

// newTLSConfig serves the certificate in the two files, and at each handshake looks whether they
// have changed. A bad pair goes to onError once, and the old one stands.
func newTLSConfig(certFile, keyFile string, onError func(error)) (*tls.Config, error) {
	var (
		mu   sync.Mutex
		seen [2]fileVersion
		cert *tls.Certificate
	)
	refresh := func() error {
		now := [2]fileVersion{versionOf(certFile), versionOf(keyFile)}
		if cert != nil && now == seen {
			return nil
		}
		seen = now
		next, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return fmt.Errorf("-tls-cert and -tls-key: %w", err)
		}
		cert = &next
		return nil
	}
	if err := refresh(); err != nil {
		return nil, err
	}
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if err := refresh(); err != nil {
			onError(err)
		}
		return cert, nil
	}}, nil
}

// fileVersion is zero for a missing file.
type fileVersion struct{ modified, size int64 }

func versionOf(path string) fileVersion {
	info, err := os.Stat(path)
	if err != nil {
		return fileVersion{}
	}
	return fileVersion{info.ModTime().UnixNano(), info.Size()}
}
