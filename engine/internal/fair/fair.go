// Package fair shares a global limit between tenants, with no queue and no lock.
package fair

// Who is the tenant that a request is for.
type Who struct {
	Tenant uint32 // a secret hash
	Class  int    // 0 is served first
	Weight int64
}

// MaxWeight is the highest Weight.
const MaxWeight = 1000

// LeastBurst returns the burst that a bucket needs to tell so many classes apart.
func LeastBurst(classes int) int64 { return 10 * int64(2*classes-1) }
