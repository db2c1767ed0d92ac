//go:build !race

package freqcap_test

const raceDetector = false
