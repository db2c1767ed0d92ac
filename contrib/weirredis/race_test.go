//go:build race

package weirredis_test

const raceDetector = true
