//go:build !weirinvariants

package usage

func (r *record) checkFound()      {}
func (r *record) checkInvariants() {}
