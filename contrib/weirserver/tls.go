package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync/atomic"

	"github.com/weir/weir/internal/watch"
)

const maxPEMBytes = 1 << 20

// A certificate is the pair in two files, as it was when they were last valid.
type certificate struct {
	paths   []string // of the certificate and of its key
	current atomic.Pointer[tls.Certificate]
}

func loadCertificate(certFile, keyFile string) (*certificate, error) {
	c := &certificate{paths: []string{certFile, keyFile}}
	if err := c.load(); err != nil {
		return nil, err
	}
	return c, nil
}

// load reads the files now. After an error, the old pair stands.
func (c *certificate) load() error {
	pair, err := tls.LoadX509KeyPair(c.paths[0], c.paths[1])
	if err != nil {
		return fmt.Errorf("-tls-cert and -tls-key: %w", err)
	}
	c.current.Store(&pair)
	return nil
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return c.current.Load(), nil
}

// watch follows the files until ctx ends. A bad pair goes to onError once, and the old one stands.
func (c *certificate) watch(ctx context.Context, onError func(error)) error {
	return watch.Files{
		List:     func() ([]string, error) { return c.paths, nil },
		MaxBytes: maxPEMBytes,
		Parse: func(files []watch.File) (func() error, error) {
			pair, err := tls.X509KeyPair(files[0].Data, files[1].Data)
			return func() error {
				c.current.Store(&pair)
				return nil
			}, err
		},
		OnError: func(err error) { onError(fmt.Errorf("-tls-cert and -tls-key: %w", err)) },
	}.Watch(ctx)
}
