module github.com/weir/weir

go 1.25.0

require (
	github.com/cespare/xxhash/v2 v2.3.0
	github.com/stretchr/testify v1.12.1
	go.yaml.in/yaml/v3 v3.0.6
	golang.org/x/text v0.41.0
)

require (
	github.com/gofrs/flock v0.13.1
	github.com/puzpuzpuz/xsync/v3 v3.5.1
)

require golang.org/x/sys v0.47.0 // indirect
