// Package docs tests the manual: its Go snippets compile, and its links lead somewhere.
package docs
