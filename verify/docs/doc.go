// Package docs tests the manual: its Go snippets compile, its recipes are the tested Examples,
// its links lead somewhere, and the policy's schema agrees with the parser.
package docs
