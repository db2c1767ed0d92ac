package engine

import "errors"

func (e *Engine) restore() error { return errors.ErrUnsupported }

func (e *Engine) startSaving() (stop func() error) { return nil }
