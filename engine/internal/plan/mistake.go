package plan

import (
	"fmt"
	"strconv"
	"strings"
)

// Mistake is a mistake at a place in a Policy. The path has the field names
// and keys of the file's form, such as plans, free, 2, limit.
type Mistake struct {
	Path  []string
	Cause error
}

// Mistaken returns a Mistake at path.
func Mistaken(path []string, format string, args ...any) error {
	return &Mistake{path, fmt.Errorf(format, args...)}
}

func (e *Mistake) Error() string {
	steps := make([]string, len(e.Path))
	for i, step := range e.Path {
		steps[i] = strconv.Quote(step)
		if step != "" && steps[i] == `"`+step+`"` && !strings.ContainsAny(step, ". ") {
			steps[i] = step
		}
	}
	return strings.Join(steps, ".") + ": " + e.Cause.Error()
}

func (e *Mistake) Unwrap() error { return e.Cause }

// At returns path with more steps, leaving path as it is.
func At(path []string, steps ...string) []string { return append(path[:len(path):len(path)], steps...) }
